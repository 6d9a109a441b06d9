// Package manifest finds the Services in Kubernetes manifests, and remembers
// the lines that their settings are on.
package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	kubeyaml "sigs.k8s.io/yaml"
)

const maxFileBytes = 64 << 20

// Position is a line of a file.
type Position struct {
	File string `json:"file"`
	Line int    `json:"line"`
}

func (p Position) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// SyntaxError is a document that could not be read. The others still are.
type SyntaxError struct {
	Position
	Cause string
}

func (e *SyntaxError) Error() string { return fmt.Sprintf("%s: %s", e.Position, e.Cause) }

// Set is what some files hold.
type Set struct {
	Services []*Service
	Broken   []*SyntaxError
	// objects counts Kubernetes objects of any kind.
	objects int
}

// Read reads files, folders with everything below them, and stdin for "-".
func Read(paths []string, stdin io.Reader) (*Set, error) {
	var set Set
	for _, path := range paths {
		var err error
		if path == "-" {
			err = set.add("stdin", stdin)
		} else {
			err = set.addPath(path)
		}
		if err != nil {
			return nil, err
		}
	}
	// A generator that failed prints nothing, which must not pass as valid.
	if set.objects == 0 && len(set.Broken) == 0 {
		return nil, fmt.Errorf("there is no Kubernetes object, with apiVersion and kind, in %s", strings.Join(paths, ", "))
	}
	return &set, nil
}

func (s *Set) addPath(root string) error {
	info, err := os.Stat(root)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return s.addFile(root)
	}
	// Unlike filepath.WalkDir, this follows a root that is a link.
	return fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		switch hidden := path != "." && strings.HasPrefix(filepath.Base(path), "."); {
		case err != nil:
			return fmt.Errorf("read %s: %w", root, err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden || entry.IsDir() || !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			return nil
		}
		return s.addFile(filepath.Join(root, path))
	})
}

func (s *Set) addFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return s.add(path, file)
}

func (s *Set) add(name string, file io.Reader) error {
	// PowerShell redirects output as UTF-16.
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return fmt.Errorf("read %s: %w", name, err)
	}
	if len(text) > maxFileBytes {
		return fmt.Errorf("%s is larger than %d MiB", name, maxFileBytes>>20)
	}
	line := 1
	for _, document := range documents(text) {
		s.addDocument(Position{name, line}, document)
		line += bytes.Count(document, []byte("\n"))
	}
	return nil
}

var separator = regexp.MustCompile(`(?m)^---(\s|$)`)

// documents cuts a stream of JSON values or of YAML documents, losing no line.
func documents(text []byte) [][]byte {
	var parts [][]byte
	decoder, start := json.NewDecoder(bytes.NewReader(text)), 0
	for {
		err := decoder.Decode(new(json.RawMessage))
		if errors.Is(err, io.EOF) {
			return parts
		} else if err != nil {
			break
		}
		end := int(decoder.InputOffset())
		// Tabs in JSON can only be white space, which YAML does not allow everywhere.
		parts, start = append(parts, bytes.ReplaceAll(text[start:end], []byte("\t"), []byte(" "))), end
	}
	parts, start = nil, 0
	for _, match := range separator.FindAllIndex(text, -1) {
		parts, start = append(parts, text[start:match[0]]), match[0]
	}
	return append(parts, text[start:])
}

var syntaxMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

// addDocument takes values from the parser that kubectl uses, and lines from one that keeps them.
func (s *Set) addDocument(start Position, text []byte) {
	var value any
	var root yaml.Node
	asJSON, err := kubeyaml.YAMLToJSON(text)
	if err == nil {
		decoder := json.NewDecoder(bytes.NewReader(asJSON))
		decoder.UseNumber()
		err = errors.Join(decoder.Decode(&value), yaml.Unmarshal(text, &root))
	}
	if err != nil {
		match := syntaxMessage.FindStringSubmatch(err.Error())
		if line, err := strconv.Atoi(match[1]); err == nil {
			start.Line += line - 1
		}
		cause := "this is not valid YAML or JSON: " + match[2]
		if bytes.Contains(text, []byte("{{")) {
			cause = "this is not valid YAML; if it is a template, render it first"
		}
		s.Broken = append(s.Broken, &SyntaxError{start, cause})
		return
	}
	if len(root.Content) > 0 {
		s.addValue(start, value, root.Content[0], false)
	}
}

// addValue looks into lists. The items of a ServiceList need not name their kind.
func (s *Set) addValue(start Position, value any, node *yaml.Node, inServiceList bool) {
	if items, ok := value.([]any); ok {
		for i, item := range items {
			s.addValue(start, item, itemNode(node, i), inServiceList)
		}
		return
	}
	object, _ := value.(map[string]any)
	kind, _ := object["kind"].(string)
	version, _ := object["apiVersion"].(string)
	if kind != "" && version != "" {
		s.objects++
	}
	switch {
	case strings.HasSuffix(kind, "List"):
		if _, items := child(node, "items"); items != nil {
			s.addValue(start, object["items"], items, kind == "ServiceList")
		}
	case meantAsService(object, version, kind), inServiceList && object != nil:
		s.objects++
		s.Services = append(s.Services, newService(start, object, node, inServiceList))
	}
}

// meantAsService includes those with a slip in their kind, which would else go
// unchecked. A group with dots, as Knative's, has its own kind of Service.
func meantAsService(object map[string]any, version, kind string) bool {
	spec, _ := object["spec"].(map[string]any)
	return !strings.Contains(version, ".") && (strings.EqualFold(kind, "Service") || version != "" && spec["type"] == "LoadBalancer")
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func itemNode(sequence *yaml.Node, i int) *yaml.Node {
	if sequence = resolve(sequence); sequence.Kind == yaml.SequenceNode && i < len(sequence.Content) {
		return sequence.Content[i]
	}
	return sequence
}

// child finds the last entry of a name, as that is the one that counts.
func child(mapping *yaml.Node, name string) (key, value *yaml.Node) {
	if mapping = resolve(mapping); mapping.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(mapping.Content, 2) {
			if pair[0].Value == name {
				key, value = pair[0], pair[1]
			}
		}
	}
	return key, value
}
