package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/billet-sched/billet/tests/expect"
)

// TestPagesListEveryReleasedValue checks the tables that are written by hand against the constants in pkg/api.txt.
func TestPagesListEveryReleasedValue(t *testing.T) {
	surface, err := os.ReadFile(filepath.Join(repository, "pkg", "api.txt"))
	expect.NoError(t, err)
	for typeName, pageName := range map[string]string{
		"Code":         "docs/explanations.md",
		"EventKind":    "docs/protocol.md",
		"HostState":    "docs/operations.md",
		"Planner":      "docs/scheduling.md",
		"ReplicaState": "docs/services.md",
		"TaskState":    "docs/tasks.md",
	} {
		spans := readPages(t, pageName)[0].spans
		constants := regexp.MustCompile(`const \w+ `+typeName+` = "(.+)"`).FindAllSubmatch(surface, -1)
		if len(constants) == 0 {
			t.Errorf("pkg/api.txt has no constant of type %s", typeName)
		}
		for _, constant := range constants {
			value := string(constant[1])
			if !slices.ContainsFunc(spans, func(span excerpt) bool { return span.text == value }) {
				t.Errorf("%s does not name the %s %q", pageName, typeName, value)
			}
		}
	}
}
