package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// writeFile replaces a file so that, whenever the power fails, it is either
// the old one or the new one. It leaves a file with that content alone.
func writeFile(path string, content []byte) error {
	if holds(path, content) {
		return nil
	}
	next := path + ".new"
	file, err := os.OpenFile(next, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(next))
	}
	if err := os.Rename(next, path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func holds(path string, content []byte) bool {
	present, err := os.ReadFile(path)
	return err == nil && bytes.Equal(present, content)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// rejection is a program's verdict on a configuration.
type rejection struct{ program, output string }

func (r *rejection) Error() string {
	return fmt.Sprintf("%s rejects the configuration: %.500s", r.program, r.output)
}

// checkConfig runs a program on a candidate for the file at path, whose name
// follows the arguments.
func checkConfig(ctx context.Context, path string, content []byte, program string, args ...string) error {
	candidate := path + ".candidate"
	if err := os.WriteFile(candidate, content, 0o644); err != nil {
		return err
	}
	defer os.Remove(candidate)
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	output, err := exec.CommandContext(ctx, program, append(args, candidate)...).CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return &rejection{program: filepath.Base(program), output: gist(string(output))}
	}
	if err != nil {
		return fmt.Errorf("checking the configuration with %s: %w", program, err)
	}
	return nil
}

// gist drops HAProxy's banner, and the process ID that would make one error
// look new each time.
func gist(output string) string {
	var lines []string
	for line := range strings.Lines(output) {
		if strings.HasPrefix(line, "[NOTICE]") {
			continue
		}
		if _, message, ok := strings.Cut(line, ") : "); ok {
			line = message
		}
		lines = append(lines, strings.TrimSpace(line))
	}
	return strings.Join(lines, " ")
}
