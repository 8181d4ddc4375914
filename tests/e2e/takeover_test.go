package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// burst keeps a writer busy with submissions, placements and reports, up to a fault.
//
// It first submits many quick tasks, then enough held tasks to fill the pool, and then more
// quick ones. However late the fault comes, those last tasks are acknowledged and still waiting.
type burst struct {
	c *harness.Cluster
	// acknowledged has every task that JetStream has stored, and blockers the held ones.
	acknowledged, blockers []string
	// The fault came at faultTime, after the first beforeFault tasks.
	faultTime   time.Time
	beforeFault int
}

// runBurst calls fault while tasks are arriving, starting and ending, and then
// submits some more.
func runBurst(c *harness.Cluster, fault func()) *burst {
	b := &burst{c: c}
	successes := connectPlain(c.T, c.URL).subscribe(pool.Event(string(api.EventSucceeded), "*"))
	blockers := b.tasks("blocker", len(c.Agents)*harness.CoresPerHost, c.HeldTask)
	for _, task := range blockers {
		b.blockers = append(b.blockers, task.ID)
	}
	b.send(slices.Concat(b.tasks("early", 100, c.QuickTask), blockers, b.tasks("late", 10, c.QuickTask))...)
	for _, task := range b.tasks("during", 30, c.QuickTask) {
		successes()
		b.send(task)
	}
	fault()
	b.faultTime = time.Now()
	b.beforeFault = len(b.acknowledged)
	for _, task := range b.tasks("after", 10, c.QuickTask) {
		b.send(task)
	}
	c.Release(b.blockers...)
	return b
}

func (b *burst) tasks(prefix string, n int, kind func(id string) api.Task) []api.Task {
	tasks := make([]api.Task, n)
	for i := range tasks {
		tasks[i] = withExclusivity(api.Shared, "burst", kind(fmt.Sprintf("%s-%d", prefix, i)))
	}
	return tasks
}

// send waits for JetStream's acknowledgement only, and never sends again.
func (b *burst) send(tasks ...api.Task) {
	data, err := json.Marshal(api.Document{Tasks: tasks})
	expect.NoError(b.c.T, err)
	_, err = b.c.JS.Publish(b.c.Context(), pool.Submit(harness.ClientName), data)
	expect.NoError(b.c.T, err)
	for _, task := range tasks {
		b.acknowledged = append(b.acknowledged, task.ID)
	}
}

// check expects every task to have run once, and the fault to have split the burst.
func (b *burst) check() {
	t := b.c.T
	// Once this task is accepted, so is everything before it in the inbox.
	b.c.Submit(b.c.QuickTask("last"))
	b.c.CheckRanOnce(append(b.acknowledged, "last")...)
	if t.Failed() {
		return
	}
	var ended, running, waiting int
	h := b.c.Events()
	for _, id := range b.acknowledged[:b.beforeFault] {
		switch events := h.OfTask(id); {
		case events[2].Time.Before(b.faultTime):
			ended++
		case events[0].Time.Before(b.faultTime):
			running++
		default:
			waiting++
		}
	}
	t.Logf("at the fault, %d tasks had ended, %d were on hosts and %d were waiting", ended, running, waiting)
	if ended == 0 || running == 0 || waiting == 0 {
		t.Error("the fault did not fall in mid-burst")
	}
}

// resumeDeposed resumes a paused writer that has been replaced, and waits until it follows.
func resumeDeposed(t *testing.T, writer *harness.Process) {
	t.Helper()
	followed := len(writer.LogLines("following"))
	writer.Resume()
	expect.Eventually(t, func() error {
		return expect.That(len(writer.LogLines("following")) > followed, "the deposed writer does not follow")
	})
}

func TestWriterKilledInMidBurst(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{})
	victim := c.Writer()
	b := runBurst(c, victim.Kill)
	c.Writer()
	b.check()
}

func TestWriterPausedInMidBurstDoesNoHarmWhenItResumes(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{})
	pausedWriter := c.Writer()
	b := runBurst(c, pausedWriter.Pause)
	successor := c.Writer()

	// It wakes believing that it is the writer, with reports and submissions in its
	// buffers, while its successor is at work on the same.
	c.AwaitMark("start", b.blockers[0])
	resumeDeposed(t, pausedWriter)
	b.check()

	// When it takes over again, its state has nothing that it decided but could not commit.
	successor.Stop()
	c.Writer()
	c.Submit(c.QuickTask("afterwards"))
	c.CheckRanOnce(append(b.acknowledged, "afterwards")...)
	for id := range c.Agents {
		if host := c.AwaitHost(id, api.HostUp); host.Tasks != 0 {
			t.Errorf("host %s is still charged with %d tasks", id, host.Tasks)
		}
	}
}

func TestServerKilledAndRestartedKeepsTasks(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]harness.Config{"scheduler --embedded": {Embedded: true}, "nats-server": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.Start(t, s)
			c.Submit(c.QuickTask("succeeded"), c.ScriptTask("failed", "exit 3"))
			c.AwaitState("succeeded", api.Succeeded)
			c.AwaitState("failed", api.Failed)
			survivor := c.StartTask(harness.OnHost("h1", withExclusivity(api.Exclusive, "", c.HeldTask("running"))))
			c.StartTask(harness.OnHost("h2", c.HeldTask("ends-meanwhile")))
			c.Submit(harness.OnHost("h1", c.QuickTask("waiting")))

			c.Server.Kill()
			c.Release("ends-meanwhile")
			c.AwaitMark("end", "ends-meanwhile")
			c.Server.Start()

			c.AwaitState("ends-meanwhile", api.Succeeded)
			for id, want := range map[string]api.TaskState{
				"succeeded": api.Succeeded, "failed": api.Failed, "running": api.Running, "waiting": api.Pending,
			} {
				if got := c.Status(id).State; got != want {
					t.Errorf("task %q is %s, want %s", id, got, want)
				}
			}
			checkExitCode(t, c.Status("failed"), 3)
			if !survivor.Alive() {
				t.Error("the running task's process is gone")
			}

			c.Finish("running")
			c.CheckRanOnce("succeeded", "running", "ends-meanwhile", "waiting")
			c.CheckRanInOrder("running", "waiting")
		})
	}
}
