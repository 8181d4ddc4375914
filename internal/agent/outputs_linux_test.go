package agent_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/agent/journal"
	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/need"
)

func inWorkdir(a protocol.Attempt, dir string) protocol.Attempt {
	a.Workdir = dir
	return a
}

func TestOutputsAreStoredHoweverAnAttemptEnds(t *testing.T) {
	t.Parallel()
	r := joined(t)
	s := r.serveFiles()
	r.start(
		withOutputs(script("failed", "echo 1 >a; exit 3"), "a", "b"),
		withOutputs(script("lacking", "echo 1 >a"), "a", "b"),
		withOutputs(script("nothing", "true"), "*.xml"),
		withOutputs(script("stopped", "trap 'echo 1 >a; exit 0' TERM; touch ready; "+untilReleased), "a"),
	)
	one := map[string]string{"a": "1\n"}
	s.wantOutputs(r.wantEnd("failed", protocol.Exited, 3), one)
	s.wantOutputs(r.wantEnd("nothing", protocol.Exited, 0), map[string]string{})
	lacking := r.wantEnd("lacking", protocol.Exited, 125)
	r.wantReason(lacking.Reason, `the output "b" does not exist`)
	s.wantOutputs(lacking, one)
	r.eventually("it is ready", func() bool { _, err := os.Stat(filepath.Join(r.workDir("stopped"), "ready")); return err == nil })
	r.order(protocol.Order{Stop: []string{"stopped"}})
	s.wantOutputs(r.wantEnd("stopped", protocol.Stopped, 0), one)

	r.update(func() { s.refusal = protocol.NoRoom })
	s.allow(0)
	r.start(withOutputs(script("no-room", "echo 2 >a"), "a"))
	r.wantReason(r.wantEnd("no-room", protocol.Exited, 125).Reason, r.workDir("no-room"), hostID, "the store says no-room")
}

func TestStopDoesNotWaitForAStoreThatIsAway(t *testing.T) {
	t.Parallel()
	r := joined(t)
	s := r.serveFiles()
	s.allow(0)
	r.start(withOutputs(script("a", "echo 1 >a"), "a"))
	r.await("progress", func() bool {
		return strings.HasPrefix(r.reports["a"].Transfer, "storing its outputs") && r.reports["a"].Started
	})
	r.order(protocol.Order{Stop: []string{"a"}})
	r.wantReason(r.wantEnd("a", protocol.Stopped, 0).Reason, "its outputs were not stored", r.workDir("a"))
}

func TestNextAgentStoresTheOutputs(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s := r.serveFiles()
	_, kill := r.spawnAgent()
	in := s.source("echo in >f").large().input()
	r.resync(protocol.Order{Start: []protocol.Attempt{
		withOutputs(script("storing", untilReleased+"head -c 5M /dev/urandom >a"), "a"),
		withOutputs(withInputs(script("unseen", untilReleased+"echo out >>f"), in), "f"),
	}})
	r.started("storing")
	r.started("unseen")
	s.allow(3)
	r.release("storing")
	s.awaitRefusal()
	kill()
	r.release("unseen")

	r.update(func() { r.beat = protocol.Heartbeat{} })
	r.startAgent()
	r.resync(protocol.Order{Keep: []string{"storing", "unseen"}})
	s.allow(unlimited)
	s.wantOutputs(r.wantEnd("unseen", protocol.Exited, 0), map[string]string{"f": "in\nout\n"})
	report := r.wantEnd("storing", protocol.Exited, 0)
	data, err := os.ReadFile(filepath.Join(r.workDir("storing"), "a"))
	r.must(err)
	s.wantOutputs(report, map[string]string{"a": string(data)})
}

func TestOutputsThatARebootMayHaveDamagedAreNoSuccess(t *testing.T) {
	t.Parallel()
	r := joined(t, func(c *agent.Config) { c.StopTasks = false })
	s := r.serveFiles()
	s.allow(0)
	r.start(withOutputs(script("a", "echo 1 >a"), "a"))
	s.awaitRefusal()
	r.stopAgent()
	j, _, err := journal.Open(r.cfg.DataDir, journal.Owner{Pool: api.DefaultPool, Host: hostID, Boot: "an earlier boot"})
	r.must(err)
	r.must(j.Append(reconcile.Change{}))
	r.must(j.Close())
	s.allow(unlimited)
	r.startAgent()
	r.resync(protocol.Order{Keep: []string{"a"}})
	r.wantReason(r.wantEnd("a", protocol.Lost, -1).Reason, "the host restarted before its outputs were stored")
}

func TestOutputsAreReadAsTheTasksUser(t *testing.T) {
	t.Parallel()
	r, secret := asNobody(t)
	s := r.serveFiles()
	r.startAgent()
	r.resync(protocol.Order{Start: []protocol.Attempt{
		withOutputs(script("link", "ln -s "+secret+" out"), "out"),
		withOutputs(script("hard", untilReleased), "out"),
		withOutputs(inWorkdir(script("beside", "true"), filepath.Dir(secret)), filepath.Base(secret)),
		withOutputs(inWorkdir(script("journal", "true"), filepath.Dir(secret)), "data/journal"),
	}})
	r.started("hard")
	r.must(os.Link(secret, filepath.Join(r.workDir("hard"), "out")))
	r.release("hard")
	link := r.wantEnd("link", protocol.Exited, 125)
	r.wantReason(link.Reason, "leads out of the working directory")
	s.wantOutputs(link, map[string]string{})
	for _, key := range []string{"hard", "beside", "journal"} {
		report := r.wantEnd(key, protocol.Exited, 125)
		r.wantReason(report.Reason, "permission denied")
		if report.Outputs != "" {
			t.Errorf("%s stored outputs", key)
		}
	}

	private := filepath.Join(filepath.Dir(secret), "private")
	r.must(os.Mkdir(private, 0o700))
	r.start(inWorkdir(script("private", "true"), private))
	r.wantReason(r.wantEnd("private", protocol.Exited, 125).Reason, private, "cannot be entered by user nobody")
}

func TestWorkdir(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	r := joined(t, func(c *agent.Config) { c.DataDir = filepath.Join(home, "agent") })
	s := r.serveFiles()
	link := filepath.Join(t.TempDir(), "link")
	r.must(os.Symlink(home, link))

	got := r.run(withOutputs(inWorkdir(script("a", `echo 1 >result; printenv PWD HOME`), link+"/"), "result"))
	if want := link + "\n" + r.workDir("a") + "\n"; got != want {
		t.Errorf("it printed %q, want %q", got, want)
	}
	s.wantOutputs(r.wantEnd("a", protocol.Exited, 0), map[string]string{"result": "1\n"})
	if entries, _ := os.ReadDir(home); len(entries) != 2 {
		t.Errorf("the workdir holds %v", entries)
	}

	missing := filepath.Join(home, "missing")
	r.start(
		inWorkdir(script("missing", "true"), missing),
		inWorkdir(script("file", "true"), filepath.Join(home, "result")),
		inWorkdir(script("inside", "true"), filepath.Join(link, "agent", "tasks")),
		withOutputs(inWorkdir(script("above", "ln -s agent/journal j"), link), "j"),
	)
	r.wantReason(r.wantEnd("missing", protocol.Exited, 125).Reason, missing+" does not exist on host "+hostID)
	r.wantReason(r.wantEnd("file", protocol.Exited, 125).Reason, "not a directory")
	r.wantReason(r.wantEnd("inside", protocol.Exited, 125).Reason, "the agent's data directory")
	hidden := "a link to something that does not exist"
	if !need.HasSandboxes() {
		hidden = "is in the agent's data directory"
	}
	r.wantReason(r.wantEnd("above", protocol.Exited, 125).Reason, hidden)
	if _, err := os.Stat(missing); err == nil {
		t.Error("the missing workdir was created")
	}
}
