package agent_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/need"
	"github.com/billet-sched/billet/tests/pids"
)

func needCgroups(t testing.TB) {
	need.Root(t)
	if _, err := cgroup.Own().Prepare(); err != nil {
		t.Skip(err)
	}
}

// processIn waits for an attempt to name a process in a file.
func (r *rig) processIn(key, name string) pids.Process {
	r.t.Helper()
	return r.processAt(filepath.Join(r.workDir(key), name))
}

// running is false for a zombie too, which an orphan may stay for a while. It needs Linux.
func running(process pids.Process) bool {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", process.HostPID()))
	return len(line) > 0
}

func TestCancelEndsAStubbornShellAndItsDetachedChildBeforeFreeingCapacity(t *testing.T) {
	needCgroups(t)
	t.Parallel()
	r := joined(t, func(c *agent.Config) { c.KillGrace, c.Host.Capacity[api.CPU] = 300*time.Millisecond, api.Core })
	r.start(script("a", `trap "" TERM; (setsid sh -c 'echo `+pids.Self+` > child; exec sleep 600' &); echo `+pids.Self+` > shell; sleep 600`))
	shell, child := r.processIn("a", "shell"), r.processIn("a", "child")
	asked := time.Now()
	r.order(protocol.Order{Stop: []string{"a"}, Start: []protocol.Attempt{script("early", "true")}})
	r.wantEnd("early", protocol.Declined, -1)
	r.wantEnd("a", protocol.Stopped, 137)
	if running(shell) || running(child) || time.Since(asked) < r.cfg.KillGrace {
		t.Errorf("reported after %s, with the shell alive: %t, and the child: %t", time.Since(asked), running(shell), running(child))
	}
	r.start(script("next", "true"))
	r.wantEnd("next", protocol.Exited, 0)
}

func TestGPUTasksOutliveTheirAgent(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"stopped", "killed"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.cfg.Host.Capacity[api.GPU], r.cfg.StopTasks = 2*api.Device, false
			end := func() { r.stopAgent() }
			if how == "killed" {
				_, end = r.spawnAgent()
			} else {
				r.startAgent()
			}
			onGPU := func(key string, device int) protocol.Attempt {
				const say = `echo "$$ on $CUDA_VISIBLE_DEVICES"; `
				a := script(key, say+"echo "+pids.Self+" > pid; "+untilReleased+say+"exit 3")
				a.Resources, a.GPUs = api.Resources{api.GPU: api.Device}, []int{device}
				return a
			}
			r.resync(protocol.Order{Start: []protocol.Attempt{onGPU("finishes", 0), onGPU("cancelled", 1)}})
			finishes, cancelled := r.processIn("finishes", "pid"), r.processIn("cancelled", "pid")
			end()

			r.must(r.worker.Flush())
			r.update(func() { r.beat = protocol.Heartbeat{} })
			r.cfg.StopTasks = true
			r.startAgent()
			r.resync(protocol.Order{Keep: []string{"finishes", "cancelled"}})
			r.start(onGPU("rival", 1))
			r.wantEnd("rival", protocol.Declined, -1)
			if !finishes.Alive() || !cancelled.Alive() {
				t.Error("a process did not outlive the agent")
			}
			r.release("finishes")
			r.order(protocol.Order{Stop: []string{"cancelled"}})
			r.wantEnd("finishes", protocol.Exited, 3)
			r.wantEnd("cancelled", protocol.Stopped, 143)
			got, _ := r.follow("finishes")
			if first, second, _ := strings.Cut(got, "\n"); !strings.HasPrefix(first, fmt.Sprint(finishes.PID, " on ")) || strings.HasSuffix(first, " ") || second != first+"\n" {
				t.Errorf("process %d printed %q", finishes.PID, got)
			}
		})
	}
}

func TestConfirmedTaskIsNotRunAgainAfterARestart(t *testing.T) {
	t.Parallel()
	r := joined(t)
	a := script("a", "echo ran >> runs; exit 5")
	r.start(a)
	r.wantEnd("a", protocol.Exited, 5)
	r.order(protocol.Order{Forget: []string{"a"}, Start: []protocol.Attempt{script("after", "true")}})
	r.wantEnd("after", protocol.Exited, 0)
	r.stopAgent()
	r.await("the last heartbeat", func() bool { return r.beat.Leaving })
	r.update(func() { clear(r.reports) })

	r.startAgent()
	r.resync(protocol.Order{Start: []protocol.Attempt{a}})
	r.wantEnd("a", protocol.Exited, 5)
	if runs, _ := os.ReadFile(filepath.Join(r.workDir("a"), "runs")); string(runs) != "ran\n" {
		t.Errorf("runs = %q", runs)
	}
}

func TestKilledSupervisorMeansLostWithAReason(t *testing.T) {
	t.Parallel()
	r := joined(t)
	r.start(script("a", "echo "+pids.Self+" > pid; "+untilReleased+"exit 0"))
	parent, err := r.processIn("a", "pid").Parent()
	r.must(err)
	r.must(syscall.Kill(parent, syscall.SIGKILL))
	if report := r.wantEnd("a", protocol.Lost, -1); !strings.Contains(report.Reason, "supervisor") {
		t.Errorf("reason = %q", report.Reason)
	}
}

func TestFloodStaysUnderItsCapAndDisturbsNothing(t *testing.T) {
	t.Parallel()
	const limit = 10 << 20
	r := joined(t, func(cfg *agent.Config) { cfg.OutputLimit = limit })
	r.shortenLease()
	r.start(script("flood", "exec cat /dev/zero"))
	r.started("flood")
	var out protocol.Output
	r.eventually("three times the cap has been printed", func() bool {
		var onDisk int64
		entries, _ := os.ReadDir(filepath.Dir(r.workDir("flood")))
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil && entry.Type().IsRegular() {
				onDisk += info.Size()
			}
		}
		// A listing is not an instant, and can see one file more.
		out = r.ask(protocol.OutputRequest{Key: "flood"})
		if onDisk > limit+limit/8 || len(out.Stdout.Data) > 1<<20 {
			t.Fatalf("%d bytes are on disk, and %d in one reply", onDisk, len(out.Stdout.Data))
		}
		return out.Printed > 3*limit
	})
	r.start(script("quiet", "echo undisturbed"))
	if got, _ := r.follow("quiet"); got != "undisturbed\n" {
		t.Errorf("another task printed %q", got)
	}
	for range 2 {
		r.update(func() { r.beat = protocol.Heartbeat{} })
		r.await("a heartbeat", func() bool { return r.beat.Instance != "" })
	}
	r.order(protocol.Order{Stop: []string{"flood"}})
	r.wantEnd("flood", protocol.Stopped, 143)
	if kept, _ := r.follow("flood"); len(kept) > limit {
		t.Errorf("%d bytes were kept", len(kept))
	}
	r.must(filepath.WalkDir(r.store, func(path string, _ fs.DirEntry, _ error) error {
		if data, _ := os.ReadFile(path); bytes.Contains(data, make([]byte, 16<<10)) {
			t.Errorf("output reached a stream, in %s", path)
		}
		return nil
	}))
}
