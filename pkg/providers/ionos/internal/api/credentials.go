package api

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	ionoscloud "github.com/ionos-cloud/sdk-go/v6"
)

const maxTokenSize = 16 << 10

// Credentials authenticate calls, and keep themselves out of messages.
type Credentials struct {
	// file is read for every call, so that a token can be rotated.
	file string
	// header is used if there is no file.
	header string

	mutex   sync.Mutex
	secrets []string
}

// NewCredentials uses the token file if one is named, and otherwise the SDK's
// usual variables.
func NewCredentials(tokenFile string, getenv func(string) string) (*Credentials, error) {
	c := &Credentials{file: tokenFile}
	token := getenv(ionoscloud.IonosTokenEnvVar)
	user, password := strings.TrimSpace(getenv(ionoscloud.IonosUsernameEnvVar)), getenv(ionoscloud.IonosPasswordEnvVar)
	var err error
	switch {
	case tokenFile != "":
		_, err = c.authorization()
	case token != "":
		c.header, err = c.bearer(token, ionoscloud.IonosTokenEnvVar)
	case user != "" && password != "":
		password = strings.TrimRight(password, "\r\n")
		encoded := base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
		c.header, c.secrets = "Basic "+encoded, []string{encoded, password}
	default:
		err = errors.New("no IONOS credentials: set tokenFile in the cloud config, or IONOS_TOKEN, or IONOS_USERNAME and IONOS_PASSWORD")
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Credentials) authorization() (string, error) {
	if c.file == "" {
		return c.header, nil
	}
	token, err := readToken(c.file)
	// The path is left out, in case it is a token pasted in the wrong place.
	if withPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = withPath.Err
	}
	if err != nil {
		return "", fmt.Errorf("read the cloud config's tokenFile: %w", err)
	}
	return c.bearer(token, "the cloud config's tokenFile")
}

func readToken(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxTokenSize+1))
	return string(data), err
}

func (c *Credentials) bearer(text, source string) (string, error) {
	token := strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	if token == "" || len(text) > maxTokenSize || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s must hold a token and nothing else", source)
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if !slices.Contains(c.secrets, token) {
		c.secrets = append(c.secrets, token)
	}
	return "Bearer " + token, nil
}

// redact cleans text that came from the other side, which may quote a request.
func (c *Credentials) redact(text string) string {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, secret := range c.secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	return text
}
