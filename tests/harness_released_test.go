package tests

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/billet-sched/billet/tests/need"
)

// releasedCommit is the last release, from which a pool must be able to upgrade.
const releasedCommit = "f1571c2db7590e56db45e5e786f2d503f522a5e6"

// released is the directory of binDir that has that release's programs.
const released = "released/"

// needReleased builds the released programs from the repository's history.
func needReleased(t *testing.T) {
	t.Helper()
	need.Tool(t, "git")
	need.Tool(t, "tar")
	if exec.Command("git", "cat-file", "-e", releasedCommit+"^{commit}").Run() != nil {
		need.Lacks(t, "a clone whose history has commit "+releasedCommit)
	}
	must(t, buildReleased())
}

var buildReleased = sync.OnceValue(func() (err error) {
	source, err := os.MkdirTemp("", "billet-released")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(source)) }()
	archive := filepath.Join(source, "source.tar")
	for _, args := range [][]string{
		{"git", "-C", "..", "archive", "--output", archive, releasedCommit},
		{"tar", "-C", source, "-xf", archive},
		{"go", "-C", source, "build", "-buildvcs=false", "-ldflags=-s -w", "-o", filepath.Join(binDir, released) + "/", "./cmd/..."},
	} {
		if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%v: %w\n%s", args, err, out)
		}
	}
	return nil
})

// upgrade stops a released program, and starts this one's with the same arguments.
func (p *process) upgrade() {
	p.t.Helper()
	p.stop()
	p.program = strings.TrimPrefix(p.program, released)
	p.start()
}
