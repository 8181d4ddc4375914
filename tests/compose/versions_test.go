package compose

import (
	"path/filepath"
	"regexp"
	"testing"

	"github.com/billet-sched/billet/tests/harness"
)

func TestImagesMatchTheModule(t *testing.T) {
	natsVersion := findIn(t, "go.mod", `nats-io/nats-server/v2 v(\S+)`)
	if image := findIn(t, "compose.yaml", `image: (nats:\S+)`); image != "nats:"+natsVersion+"-alpine" {
		t.Errorf("compose.yaml runs %s, and go.mod has nats-server %s", image, natsVersion)
	}
	goVersion := findIn(t, "go.mod", `(?m)^go (\d+\.\d+)`)
	if image := findIn(t, "Dockerfile", `FROM (golang:\S+)`); image != "golang:"+goVersion+"-alpine" {
		t.Errorf("the Dockerfile builds with %s, and go.mod has Go %s", image, goVersion)
	}
}

// findIn returns the first group of a pattern's first match in a file of the checkout.
func findIn(t *testing.T, file, pattern string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(harness.ReadFile(t, filepath.Join(harness.Checkout, file)))
	if match == nil {
		t.Fatalf("%s has nothing that matches %s", file, pattern)
	}
	return match[1]
}
