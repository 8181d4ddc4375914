// Package need lets a test say what it needs beyond Go. A test that lacks it is
// skipped, or fails where BILLET_TEST_ALL is set, as it is in CI. Slow tests run only where
// BILLET_TEST_SLOW is set.
package need

import (
	"os"
	"os/exec"
	"testing"
)

// Tool returns the path of the first of some programs that is installed.
func Tool(t testing.TB, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	Lacks(t, names[0]+" on the PATH")
	return ""
}

// Root returns only if the test runs as root.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Lacks(t, "root")
	}
}

// Lacks ends a test that needs something which is not there.
func Lacks(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("BILLET_TEST_ALL") != "" {
		t.Fatalf("this test needs %s, and BILLET_TEST_ALL forbids skipping it", what)
	}
	t.Skipf("this test needs %s", what)
}

// Slow skips a test that takes minutes, unless BILLET_TEST_SLOW is set. The reason says what it does.
func Slow(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("BILLET_TEST_SLOW") == "" {
		t.Skipf("this test %s; set BILLET_TEST_SLOW=1 to run it", reason)
	}
}
