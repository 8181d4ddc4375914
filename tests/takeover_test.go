package tests

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// burst keeps a writer busy with submissions, placements and reports, up to a fault.
//
// It opens with a long line of tasks. Well down the line is a dam: enough held tasks
// to fill the pool. However late the test gets to cause its fault, the tasks behind
// the dam are acknowledged and still waiting then.
type burst struct {
	c *cluster
	// acknowledged has every task that JetStream has stored, and dam the held ones.
	acknowledged, dam []string
	// The fault came at faultTime, after the first beforeFault tasks.
	faultTime   time.Time
	beforeFault int
}

// runBurst calls fault while tasks are arriving, starting and ending, and then
// submits some more.
func runBurst(c *cluster, fault func()) *burst {
	b := &burst{c: c}
	successes := connectPlain(c.t, c.url).subscribe(pool.Event(string(api.EventSucceeded), "*"))
	b.send(slices.Concat(b.tasks("early", 100, c.quick), b.tasks("dam", len(c.agents)*slotsPerHost, c.held), b.tasks("late", 10, c.quick))...)
	b.dam = slices.Clone(b.acknowledged[100 : len(b.acknowledged)-10])
	for _, task := range b.tasks("during", 30, c.quick) {
		successes()
		b.send(task)
	}
	fault()
	b.faultTime, b.beforeFault = time.Now(), len(b.acknowledged)
	for _, task := range b.tasks("after", 10, c.quick) {
		b.send(task)
	}
	c.release(b.dam...)
	return b
}

func (b *burst) tasks(prefix string, n int, kind func(id string) api.Task) []api.Task {
	tasks := make([]api.Task, n)
	for i := range tasks {
		tasks[i] = as(api.Shared, "burst", kind(fmt.Sprintf("%s-%d", prefix, i)))
	}
	return tasks
}

// send waits for JetStream's acknowledgement only, and never sends again.
func (b *burst) send(tasks ...api.Task) {
	data, err := json.Marshal(api.Document{Tasks: tasks})
	must(b.c.t, err)
	_, err = b.c.js.Publish(b.c.context(), pool.Submit(clientName), data)
	must(b.c.t, err)
	for _, task := range tasks {
		b.acknowledged = append(b.acknowledged, task.ID)
	}
}

// check expects every task to have run once, and the fault to have split the burst.
func (b *burst) check() {
	t := b.c.t
	// Once this task is accepted, so is everything before it in the inbox.
	b.c.submit(b.c.quick("last"))
	b.c.checkRanOnce(append(b.acknowledged, "last")...)
	if t.Failed() {
		return
	}
	var ended, running, waiting int
	h := b.c.events()
	for _, id := range b.acknowledged[:b.beforeFault] {
		switch events := h.of(id); {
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

func TestWriterKilledInMidBurst(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{})
	victim := c.writer()
	b := runBurst(c, victim.kill)
	c.writer()
	b.check()
}

func TestWriterPausedInMidBurstDoesNoHarmWhenItResumes(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{})
	sleeper := c.writer()
	b := runBurst(c, sleeper.pause)
	successor := c.writer()

	// It wakes believing that it is the writer, with reports and submissions in its
	// buffers, while its successor is at work on the same.
	c.awaitMark("start", b.dam[0])
	followed := len(sleeper.logged("following"))
	sleeper.resume()
	eventually(t, func() error {
		return unless(len(sleeper.logged("following")) > followed, "the deposed writer does not follow")
	})
	b.check()

	// Nor has it harmed itself: what it decided alone is not in the state it takes over with.
	successor.stop()
	c.writer()
	c.submit(c.quick("afterwards"))
	c.checkRanOnce(append(b.acknowledged, "afterwards")...)
	for id := range c.agents {
		if host := c.awaitHost(id, api.HostUp); host.Tasks != 0 {
			t.Errorf("host %s is still charged with %d tasks", id, host.Tasks)
		}
	}
}

func TestServerKilledAndRestartedKeepsTasks(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]setup{"scheduler --embedded": {embedded: true}, "nats-server": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, s)
			c.submit(c.quick("succeeded"), c.script("failed", "exit 3"))
			c.await("succeeded", api.Succeeded)
			c.await("failed", api.Failed)
			survivor := c.run(on("h1", as(api.Exclusive, "", c.held("running"))))
			c.run(on("h2", c.held("ends-meanwhile")))
			c.submit(on("h1", c.quick("waiting")))

			c.server.kill()
			c.release("ends-meanwhile")
			c.awaitMark("end", "ends-meanwhile")
			c.server.start()

			c.await("ends-meanwhile", api.Succeeded)
			for id, want := range map[string]api.TaskState{
				"succeeded": api.Succeeded, "failed": api.Failed, "running": api.Running, "waiting": api.Pending,
			} {
				if got := c.status(id).State; got != want {
					t.Errorf("task %q is %s, want %s", id, got, want)
				}
			}
			checkExitCode(t, c.status("failed"), 3)
			if !survivor.alive() {
				t.Error("the running task's process is gone")
			}

			c.finish("running")
			c.checkRanOnce("succeeded", "running", "ends-meanwhile", "waiting")
			c.checkSuccession("running", "waiting")
		})
	}
}
