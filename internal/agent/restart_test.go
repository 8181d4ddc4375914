package agent_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/agent/journal"
	"github.com/billet-sched/billet/internal/agent/machine"
	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func TestRestartAdoptsTasksAndRunsNoneAgain(t *testing.T) {
	t.Parallel()
	r := joined(t, func(c *agent.Config) { c.StopTasks = false })
	attempts := []protocol.Attempt{
		script("before", "echo ran >> runs; exit 1"),
		script("during", "echo ran >> runs; "+untilReleased+"exit 2"),
		script("after", "echo ran >> runs; echo one; "+untilReleased+"echo two; exit 3"),
	}
	r.start(attempts...)
	r.wantEnd("before", protocol.Exited, 1)
	r.started("during")
	r.started("after")
	first, number := r.instance, r.number
	r.stopAgent()
	r.await("the last heartbeat", func() bool { return r.beat.Leaving && r.beat.Running == 2 })
	if r.logged("tasks keep running") != 1 {
		t.Error("the agent did not say that tasks keep running")
	}

	r.release("during")
	r.update(func() { clear(r.reports) })
	r.cfg.StopTasks = true
	r.startAgent()
	if asked := r.resync(protocol.Order{Start: attempts}); asked.Instance != first || asked.Number != number {
		t.Errorf("heartbeat after the restart = %+v", asked)
	}
	r.release("after")
	for i, a := range attempts {
		r.wantEnd(a.Key, protocol.Exited, i+1)
		if runs, _ := os.ReadFile(filepath.Join(r.workDir(a.Key), "runs")); string(runs) != "ran\n" {
			t.Errorf("%s left %q", a.Key, runs)
		}
	}
	if got, _ := r.follow("after"); got != "one\ntwo\n" {
		t.Errorf("stdout = %q", got)
	}
}

func TestAttemptStoredButNotFound(t *testing.T) {
	t.Parallel()
	for boot, want := range map[string]protocol.Outcome{machine.BootID(): protocol.Declined, "an earlier boot": protocol.Lost} {
		t.Run(string(want), func(t *testing.T) {
			r := newRig(t)
			j, _, err := journal.Open(r.cfg.DataDir, journal.Owner{Pool: api.DefaultPool, Host: hostID, Boot: boot})
			r.must(err)
			r.must(j.Append(reconcile.Change{Put: []reconcile.Entry{{InventoryEntry: protocol.InventoryEntry{Report: protocol.Report{Key: "a"}}}}}))
			r.must(j.Close())
			r.startAgent()
			r.resync(protocol.Order{Start: []protocol.Attempt{script("a", "true")}})
			r.wantEnd("a", want, -1)
		})
	}
}

func TestStopTasksReportsThemBeforeLeaving(t *testing.T) {
	t.Parallel()
	r := joined(t)
	r.start(script("a", "sleep 600"))
	r.started("a")
	r.stopAgent()
	r.wantEnd("a", protocol.Stopped, 143)
	r.await("the last heartbeat", func() bool { return r.beat.Leaving && r.beat.Running == 0 })
}

func TestWaitsForAServerAndAWorkerAndSurvivesTheirAbsence(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.stopServer()
	r.startAgent()
	r.awaitLog("scheduler --embedded")
	r.startServer()
	r.awaitLog("no worker answers")
	r.resync(protocol.Order{Start: []protocol.Attempt{script("a", untilReleased+"exit 4")}})
	if server, worker := r.logged("no NATS server"), r.logged("no worker"); server != 1 || worker != 1 {
		t.Errorf("warned %d times of the server and %d of the worker", server, worker)
	}

	r.started("a")
	r.stopServer()
	r.release("a")
	r.startServer()
	r.resync(protocol.Order{Keep: []string{"a"}})
	r.wantEnd("a", protocol.Exited, 4)
}

func TestSecondAgentOnADataDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	r := joined(t)
	second := r.cfg
	second.Conn = r.worker
	if err := agent.Run(t.Context(), second); err == nil || !strings.Contains(err.Error(), "another process is using it") {
		t.Errorf("Run: %v", err)
	}
}
