package supervisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
)

func TestHostWithoutProcessSlotsDeclines(t *testing.T) {
	f, host := smallHost(t, "pids")
	supervisor := f.SupervisorPID()
	set(t, host, "pids.max", 1)
	f.start(confined("first", "true", cgroup.Limits{}))
	f.wantEnd("first", HostFault, -1, "resource temporarily unavailable")

	// The shortage came before there was a tree, and must not leave the supervisor without one.
	set(t, host, "pids.max", "max")
	f.start(confined("running", "exec sleep 600", cgroup.Limits{}))
	f.treeOf("running")

	set(t, host, "pids.max", 1)
	for i := range 50 {
		f.start(confined(fmt.Sprint(i), "true", cgroup.Limits{}))
	}
	for i := range 50 {
		f.wantEnd(fmt.Sprint(i), HostFault, -1, "resource temporarily unavailable")
	}
	set(t, host, "pids.max", "max")
	if f.SupervisorPID() != supervisor || f.latest["running"].Over() {
		t.Errorf("the supervisor died: %+v", f.latest["running"])
	}
}

func TestEndlessForksLeaveSlotsForOthers(t *testing.T) {
	f, host := smallHost(t, "pids")
	set(t, host, "pids.max", 200)
	// The inner shell gives up at the first fork that fails. Its children stay.
	f.start(confined("forker", `sh -c 'while :; do sleep 600 & done'; echo $$ > full; exec sleep 600`, cgroup.Limits{}))
	pidIn(t, f.WorkDir("forker"), "full")
	f.start(confined("neighbour", "true | true | true | true", cgroup.Limits{}))
	f.wantEnd("neighbour", Exited, 0, "")
}

func TestRemovedCgroupsAreMadeAgain(t *testing.T) {
	needCgroups(t)
	f := open(t, t.TempDir())
	f.start(confined("first", untilReleased, cgroup.Limits{}))
	tree := f.treeOf("first")
	f.release("first")
	f.ended("first")
	if err := cgroup.Destroy(tree...); err != nil {
		t.Fatal(err)
	}
	f.start(confined("plain", "true", cgroup.Limits{}))
	f.wantEnd("plain", Exited, 0, "")
	f.start(confined("limited", "dd if=/dev/zero of=/dev/null bs=64M count=1", cgroup.Limits{Memory: 16 << 20}))
	f.wantEnd("limited", Exited, 137, "its own limit")
}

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
		err = startError(c.argv[0], err, &c.attr, nil)
		code := 0
		if own, ok := errors.AsType[*commandError](err); ok {
			code = own.code
		}
		if code != c.code || !strings.Contains(err.Error(), c.reason) {
			t.Errorf("%s: code %d, %v; want %d and %q", name, code, err, c.code, c.reason)
		}
	}
	for _, errno := range []syscall.Errno{syscall.EAGAIN, syscall.EIO, syscall.EMFILE, syscall.ENFILE, syscall.ENODEV, syscall.ENOMEM, syscall.ENOSPC, syscall.ESTALE} {
		if _, own := errors.AsType[*commandError](startError("sh", errno, &syscall.ProcAttr{}, nil)); own {
			t.Errorf("%v is blamed on the command", errno)
		}
	}
}
