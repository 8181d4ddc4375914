package command

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/internal/agent/driver"
)

func TestStartErrorBlamesOnlyTheCommandsOwnFaults(t *testing.T) {
	dir := t.TempDir()
	orphan := filepath.Join(dir, "orphan")
	if err := os.WriteFile(orphan, []byte("#!/no/such/shell\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		argv []string
		attr syscall.ProcAttr
		// code is 0 for the host's fault.
		code   int
		reason string
	}{
		"no interpreter":    {[]string{orphan}, syscall.ProcAttr{Dir: dir}, exitNotFound, "interpreter"},
		"long argument":     {[]string{"/bin/sh", strings.Repeat("x", 8<<20)}, syscall.ProcAttr{}, exitNotExecutable, "too long"},
		"long variable":     {[]string{"/bin/sh"}, syscall.ProcAttr{Env: []string{"A=" + strings.Repeat("x", 8<<20)}}, exitNotExecutable, "too long"},
		"NUL in a variable": {[]string{"/bin/sh"}, syscall.ProcAttr{Env: []string{"A=\x00"}}, exitNotExecutable, "invalid argument"},
		"no directory":      {[]string{"/bin/sh"}, syscall.ProcAttr{Dir: filepath.Join(dir, "gone")}, 0, "no such file"},
		"directory is file": {[]string{"/bin/sh"}, syscall.ProcAttr{Dir: orphan}, 0, "not a directory"},
	} {
		_, err := syscall.ForkExec(c.argv[0], c.argv, &c.attr)
		err = StartError(c.argv[0], err, &c.attr, nil)
		code := 0
		if own, ok := errors.AsType[*driver.CommandError](err); ok {
			code = own.Code
		}
		if code != c.code || !strings.Contains(err.Error(), c.reason) {
			t.Errorf("%s: code %d, %v; want %d and %q", name, code, err, c.code, c.reason)
		}
	}
	for _, errno := range []syscall.Errno{syscall.EAGAIN, syscall.EIO, syscall.EMFILE, syscall.ENFILE, syscall.ENODEV, syscall.ENOMEM, syscall.ENOSPC, syscall.ESTALE} {
		if _, own := errors.AsType[*driver.CommandError](StartError("sh", errno, &syscall.ProcAttr{}, nil)); own {
			t.Errorf("%v is blamed on the command", errno)
		}
	}
}
