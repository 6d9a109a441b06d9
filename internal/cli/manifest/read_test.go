package manifest

import (
	"strings"
	"testing"
)

type endless struct{}

func (endless) Read(buffer []byte) (int, error) { return len(buffer), nil }

func TestReadIsBounded(t *testing.T) {
	if _, err := Read([]string{"-"}, endless{}); err == nil || !strings.Contains(err.Error(), "larger than 64 MiB") {
		t.Errorf("got %v", err)
	}
}

func FuzzRead(f *testing.F) {
	f.Add("a: b\n---\napiVersion: v1\nkind: Service\nmetadata: {name: a, annotations: {a: 1}}\nspec:\n  ports:\n  - x: 1\n")
	f.Add("kind: List\nitems:\n- &a {kind: Service, spec: {type: x}}\n- *a\n- <<: *a\n")
	f.Add(`{"kind": "ServiceList", "items": [{}, 1]} [{"kind": "Service"}]`)
	f.Fuzz(func(t *testing.T, text string) {
		set, err := Read([]string{"-"}, strings.NewReader(text))
		if err != nil {
			return
		}
		for _, service := range set.Services {
			for _, problem := range service.Problems {
				if line := service.Position(problem.Key).Line; line < 1 || line > len(text) {
					t.Errorf("%v is on line %d", problem, line)
				}
			}
		}
	})
}
