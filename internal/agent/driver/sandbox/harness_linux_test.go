package sandbox_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/machine"
	"github.com/billet-sched/billet/internal/agent/output"
	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/need"
)

// No account has these ids.
const (
	taskUser     = 61010
	ordinaryUser = 61011
)

// delegatedVariable is set for tests that run in a v2 cgroup of their user's.
const delegatedVariable = "SANDBOX_TEST_DELEGATED"

func TestMain(m *testing.M) {
	supervisor.Main()
	if len(os.Args) > 2 && os.Args[1] == "try" {
		if err := try(os.Args[2], os.Args[3:]); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		os.Exit(0)
	}
	// The tests mostly wait.
	_ = flag.Set("test.parallel", "8")
	os.Exit(m.Run())
}

// try does what a shell cannot.
func try(what string, args []string) error {
	switch what {
	case "keyring":
		_, err := unix.KeyctlGetKeyringID(unix.KEY_SPEC_USER_KEYRING, true)
		return err
	case "session-keyring":
		id, err := unix.KeyctlGetKeyringID(unix.KEY_SPEC_SESSION_KEYRING, false)
		fmt.Println(id)
		return err
	case "queue-signals":
		// Go takes a queued SIGSEGV for a real fault.
		for sig := range 65 {
			info := unix.Siginfo{Signo: int32(sig), Code: -1}
			_, _, _ = unix.Syscall(unix.SYS_RT_SIGQUEUEINFO, 1, uintptr(sig), uintptr(unsafe.Pointer(&info)))
			_ = unix.Kill(1, syscall.Signal(sig))
		}
		return nil
	case "trace":
		return unix.PtraceSeize(1)
	case "user-namespace":
		return cgroup.TryFork(&syscall.ProcAttr{Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}})
	case "fork-into":
		dir, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer dir.Close()
		return cgroup.TryFork(&syscall.ProcAttr{Sys: &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}})
	}
	panic(what)
}

// openDir returns a new directory that every user can use.
func openDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "sandbox")
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, os.RemoveAll(dir)) })
	expect.NoError(t, os.Chmod(dir, 0o777))
	return dir
}

// copySelf puts the test's binary where every user can run it.
func copySelf(t *testing.T, dir string) string {
	self, err := os.Executable()
	expect.NoError(t, err)
	path := filepath.Join(dir, "sandbox.test")
	// Were this process to write the file, a child that another test forks meanwhile would keep it busy.
	expect.NoError(t, exec.Command("cp", self, path).Run())
	return path
}

// TestAsAnOrdinaryUser runs all the other tests again.
func TestAsAnOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the other tests run as one already")
	}
	t.Parallel()
	dir := openDir(t)
	cmd := exec.CommandContext(t.Context(), copySelf(t, dir), "-test.v")
	cmd.Dir = dir
	cmd.Env = []string{"PATH=/usr/bin:/bin", "GORACE=atexit_sleep_ms=0"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: ordinaryUser, Gid: ordinaryUser}}
	if own, _ := machine.CgroupDirs(""); own[""] != "" {
		group := delegate(t, own[""])
		defer group.Close()
		cmd.SysProcAttr.UseCgroupFD = true
		cmd.SysProcAttr.CgroupFD = int(group.Fd())
		cmd.Env = append(cmd.Env, delegatedVariable+"="+group.Name())
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, out)
	}
}

// delegate makes a v2 cgroup for the ordinary user.
func delegate(t *testing.T, parent string) *os.File {
	dir, err := os.MkdirTemp(parent, "billet.sandbox-test")
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, cgroup.Destroy(dir)) })
	for _, name := range []string{"", "cgroup.procs", "cgroup.subtree_control"} {
		expect.NoError(t, os.Chown(filepath.Join(dir, name), ordinaryUser, ordinaryUser))
	}
	group, err := os.Open(dir)
	expect.NoError(t, err)
	return group
}

func needOrdinaryUser(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("it runs in TestAsAnOrdinaryUser")
	}
}

// host is a supervisor with sandboxes. Under root its tasks run as another user.
type host struct {
	*supervisor.Client
	t *testing.T
	// dir stands for shared storage, and holds the data directory.
	dir    string
	policy sandbox.Policy
	latest map[string]supervisor.Status
}

// newHost returns a host that has yet to be opened.
func newHost(t *testing.T) *host {
	t.Parallel()
	if err := sandbox.Check(); err != nil {
		need.Lacks(t, "sandboxes: "+err.Error())
	}
	h := &host{t: t, dir: openDir(t), latest: map[string]supervisor.Status{}}
	h.policy = sandbox.Policy{Mode: sandbox.SharedAccount, DataDir: workdir.Layout(h.path("data"))}
	expect.NoError(t, os.Mkdir(h.path("data"), 0o711))
	t.Cleanup(func() {
		if h.Client != nil {
			h.StopAll()
			expect.Eventually(t, func() error { return expect.That(h.Live() == 0, "tasks still run") })
			expect.NoError(t, h.Close())
		}
	})
	return h
}

// open attaches with the host's policy, as an agent that starts does.
func (h *host) open() *host {
	h.t.Helper()
	var err error
	if h.Client != nil {
		expect.NoError(h.t, h.Close())
	}
	h.Client, _, err = supervisor.Open(h.path("data"), h.policy)
	expect.NoError(h.t, err)
	return h
}

func (h *host) path(name string) string { return filepath.Join(h.dir, name) }

// write makes a file that only a sandbox keeps from anyone.
func (h *host) write(name, text string) string {
	h.t.Helper()
	path := h.path(name)
	expect.NoError(h.t, errors.Join(
		os.MkdirAll(filepath.Dir(path), 0o777), os.Chmod(filepath.Dir(path), 0o777),
		os.WriteFile(path, []byte(text), 0o777), os.Chmod(path, 0o777),
	))
	return path
}

// task returns a task whose script has the host's directory in $D.
func (h *host) task(owner, script string) supervisor.Spec {
	key := "t" + strconv.Itoa(len(h.latest))
	h.latest[key] = supervisor.Status{}
	spec := supervisor.Spec{Key: key, TempBase: h.dir, Spec: driver.Spec{
		ExecSpec: protocol.ExecSpec{Command: []string{"sh", "-c", script}},
		Env:      []string{"PATH=/usr/bin:/bin", "D=" + h.dir, "BILLET_TASK=" + key, "GORACE=atexit_sleep_ms=0"},
		Owner:    owner,
	}}
	if os.Geteuid() == 0 {
		spec.User = &taskuser.User{Name: "task", UID: taskUser, GID: taskUser}
	}
	return spec
}

func (h *host) await(key string, reached func(supervisor.Status) bool) supervisor.Status {
	h.t.Helper()
	expect.Eventually(h.t, func() error {
		for _, status := range h.Updates() {
			h.latest[status.Key] = status
		}
		return expect.That(reached(h.latest[key]), "%s is at %+v", key, h.latest[key])
	})
	return h.latest[key]
}

// start returns once the task runs, or has ended.
func (h *host) start(spec supervisor.Spec) supervisor.Status {
	h.t.Helper()
	expect.NoError(h.t, h.Start(spec))
	return h.await(spec.Key, func(s supervisor.Status) bool { return s.PID != 0 || s.Over() })
}

// finish returns a task's end, and what it printed to stdout.
func (h *host) finish(key string) (status supervisor.Status, stdout string) {
	h.t.Helper()
	status = h.await(key, supervisor.Status.Over)
	for page := (output.Page{}); !page.Done && status.PID != 0; stdout += string(page.Stdout.Data) {
		var err error
		page, err = h.Read(h.t.Context(), key, page.Next(), 32<<10)
		expect.NoError(h.t, err)
	}
	return status, stdout
}

// run returns what a script printed, to stderr too.
func (h *host) run(owner, script string) string {
	h.t.Helper()
	status, stdout := h.finish(h.start(h.task(owner, "exec 2>&1; "+script)).Key)
	if status.Outcome != supervisor.Exited {
		h.t.Fatalf("%q ended %+v", script, status)
	}
	return stdout
}

func (h *host) want(owner, script, want string) {
	h.t.Helper()
	if got := h.run(owner, script); got != want {
		h.t.Errorf("%s\nprinted %q, want %q", script, got, want)
	}
}

// until is a line of script that waits for a file in the host's directory.
func until(name string) string { return `until [ -e "$D/` + name + `" ]; do sleep 0.01; done; ` }

const printNamespace = "readlink /proc/self/ns/pid"

// inits lists the supervisor's live inits.
func (h *host) inits() (pids []int) {
	for _, pid := range proc.All() {
		if info, ok := proc.Inspect(pid); ok && info.Alive() && info.Parent == h.SupervisorPID() && strings.HasPrefix(info.Name, sandbox.InitName) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (h *host) mount(source, on, kind string, flags uintptr) {
	h.t.Helper()
	expect.NoError(h.t, os.MkdirAll(on, 0o755))
	expect.NoError(h.t, unix.Mount(source, on, kind, flags, ""))
	h.t.Cleanup(func() { _ = unix.Unmount(on, unix.MNT_DETACH) })
}

// needRoot lets TestAsAnOrdinaryUser pass over a test.
func needRoot(t *testing.T) {
	if os.Geteuid() == ordinaryUser {
		t.Skip("it has run as root")
	}
	need.Root(t)
}
