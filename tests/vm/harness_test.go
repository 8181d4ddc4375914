//go:build linux && amd64 && !race

package vm

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/pids"
)

// Everything in this file runs in the guest.

// guestTimeout bounds each command and each wait.
const guestTimeout = 90 * time.Second

// gates is where tasks say that they run, and wait until they may end.
const gates = "/run/gates"

func sh(t *testing.T, script string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), guestTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", slices.Concat([]string{"-ec", script, "sh"}, args)...)
	cmd.WaitDelay = time.Second
	return strings.TrimSpace(output(t, cmd))
}

func billet(t *testing.T, args ...string) string {
	t.Helper()
	return sh(t, `exec billet "$@"`, args...)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	expect.Within(t, guestTimeout, func() error { return expect.That(holds(), "it is not so that %s", what) })
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func wantFile(t *testing.T, path, want string) {
	t.Helper()
	if got := strings.TrimSpace(string(readFile(t, path))); got != want {
		t.Errorf("%s holds %q, want %q", path, got, want)
	}
}

func agentPID(t *testing.T) string {
	t.Helper()
	return sh(t, "systemctl show --value --property=MainPID billet-agent")
}

// task is one that runs until it is finished.
type task struct {
	id, pid, cgroup string
}

// start returns once the task has run its script, which may leave children behind.
func start(t *testing.T, id, script string, flags ...string) task {
	t.Helper()
	gate := filepath.Join(gates, id)
	sh(t, `mkfifo -m 666 "$1"`, gate)
	script += "\necho before; echo " + pids.Self + " > $0.new; mv $0.new $0.pid; read word < $0; echo $word; kill $(jobs -p) 2>/dev/null; exit 0"
	billet(t, slices.Concat([]string{
		"run", "--detach", "--id", id, "--cpu", "0.1",
	}, flags, []string{"--", "sh", "-c", script, gate})...)
	eventually(t, id+" runs", func() bool { return exists(gate + ".pid") })
	process, err := pids.Read(gate + ".pid")
	expect.NoError(t, err)
	pid := strconv.Itoa(process.HostPID())
	group := strings.TrimPrefix(strings.TrimSpace(string(readFile(t, "/proc/"+pid+"/cgroup"))), "0::")
	return task{id: id, pid: pid, cgroup: "/sys/fs/cgroup" + group}
}

// scope returns the cgroup of the unit that the task is in.
func (k task) scope() string { return filepath.Dir(filepath.Dir(k.cgroup)) }

// finish lets the task end, and expects its first attempt to succeed with all its output.
func (k task) finish(t *testing.T) {
	t.Helper()
	sh(t, `echo after > "$1"`, filepath.Join(gates, k.id))
	if got := await(t, k.id); got.State != "succeeded" || got.Attempt != 1 {
		t.Errorf("%s ended as %+v", k.id, got)
	}
	if got := billet(t, "logs", k.id); got != "before\nafter" {
		t.Errorf("%s printed %q", k.id, got)
	}
}

type status struct {
	State    string
	Attempt  int
	ExitCode int `json:"exit_code"`
	Reason   string
}

func await(t *testing.T, id string) (s status) {
	t.Helper()
	expect.NoError(t, json.Unmarshal([]byte(sh(t, `billet wait "$1" >/dev/null || true; billet status -o json "$1"`, id)), &s))
	return s
}

// wantPrinted runs a script as a task.
func wantPrinted(t *testing.T, want, script string, flags ...string) {
	t.Helper()
	if got := billet(t, slices.Concat([]string{"run", "--cpu", "0.1"}, flags, []string{"--", "sh", "-c", script})...); got != want {
		t.Errorf("with %q it printed %q, want %q", flags, got, want)
	}
}

// wantOutOfMemory runs a script whose shell exits 0 although a child is killed.
func wantOutOfMemory(t *testing.T, id, size, reason string, flags ...string) {
	t.Helper()
	script := "dd if=/dev/zero bs=" + size + " count=1 | wc -c"
	billet(t, slices.Concat([]string{"run", "--detach", "--id", id, "--cpu", "0.1"}, flags, []string{"--", "sh", "-c", script})...)
	got := await(t, id)
	if got.State != "failed" || got.ExitCode != 137 || !strings.HasPrefix(got.Reason, "out of memory: "+reason) {
		t.Errorf("%s ended as %+v, want out of memory: %s", id, got, reason)
	}
}

// wantService expects new tasks to run at their first attempt, and a memory limit to hold.
func wantService(t *testing.T, id string) {
	t.Helper()
	if got := billet(t, "run", "--id", id, "--cpu", "0.1", "--", "sh", "-c", "echo attempt $BILLET_ATTEMPT"); got != "attempt 1" {
		t.Errorf("%s printed %q", id, got)
	}
	wantOutOfMemory(t, id+"-limited", "64M", "it went over its own limit of 16Mi", "--memory", "16Mi")
}

// reconfigure gives the agent's unit other settings, and starts it with a new supervisor.
func reconfigure(t *testing.T, settings string) {
	t.Helper()
	sh(t, `systemctl stop billet-agent
		while pidof billet-supervisor billet-supervis >/dev/null; do sleep 0.1; done
		mkdir -p /etc/systemd/system/billet-agent.service.d
		printf '[Service]\n%s\n' "$1" > /etc/systemd/system/billet-agent.service.d/test.conf
		systemctl daemon-reload
		systemctl start billet-agent`, settings)
}
