//go:build !linux

package manual

import (
	"os/exec"
	"testing"

	"github.com/billet-sched/billet/tests/need"
)

func sandbox(t *testing.T, _, _, _ string) *exec.Cmd {
	need.Lacks(t, "Linux's namespaces")
	return nil
}

func enterSandbox() {}
