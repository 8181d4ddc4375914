package harness

import (
	"fmt"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/pids"
)

// taskPrelude defines what ScriptTask promises.
var taskPrelude = `dir=$1 tester=$2 self=` + pids.Self + `
mark() {
	echo "$1|$BILLET_TASK|$BILLET_ATTEMPT|$BILLET_HOST|$self|$CUDA_VISIBLE_DEVICES" >>"$dir/` + MarksFile + `"
}
hold() {
	until [ -e "$dir/release-$BILLET_TASK" ]; do
		[ -e "$tester" ] || exit 1
		sleep 0.05
	done
}
`

// ScriptTask returns a task that runs a shell script, which can use:
//
//	$dir        the cluster's directory
//	$tester     a file that exists for as long as the test binary runs
//	mark WORD   append a Mark
//	hold        wait until the test calls Release, or exit if the test binary has died
func (c *Cluster) ScriptTask(id, script string) api.Task {
	return api.Task{ID: id, Command: c.shellCommand(id, taskPrelude+script)}
}

func (c *Cluster) shellCommand(name, script string) []string {
	return []string{"sh", "-c", script, name, c.Dir, BinDir()}
}

// QuickTask returns a task that marks "start" and "end", and ends at once.
func (c *Cluster) QuickTask(id string) api.Task { return c.ScriptTask(id, "mark start; mark end") }

// HeldTask returns a task that marks "start", and marks "end" once it is released.
func (c *Cluster) HeldTask(id string) api.Task { return c.ScriptTask(id, "mark start; hold; mark end") }

// StubbornTask returns a held task that answers SIGTERM with the mark "term" and carries on.
func (c *Cluster) StubbornTask(id string) api.Task {
	const lock = `exec 9>"$dir/lock-$BILLET_TASK-$BILLET_ATTEMPT"; flock 9; `
	return c.ScriptTask(id, lock+"trap 'mark term' TERM; mark start; hold; mark end")
}

// HasEnded returns a command for a ScriptTask, which may be in another sandbox than the StubbornTask
// that left the mark. It succeeds if no process of that attempt is left.
func HasEnded(stubborn Mark) string {
	return fmt.Sprintf(`flock -n 9 9<"$dir/lock-%s-%d"`, stubborn.Task, stubborn.Attempt)
}

// OnHost pins a task to a host, through the zone of the same name.
func OnHost(host string, task api.Task) api.Task {
	task.Zone = host
	return task
}

// StartTask submits a task, and returns its start mark once the pool also knows that it runs.
func (c *Cluster) StartTask(task api.Task) Mark {
	c.T.Helper()
	c.Submit(task)
	c.AwaitState(task.ID, api.Running)
	return c.AwaitMark("start", task.ID)
}

// Release lets every attempt of the tasks past hold, now or when it gets there.
func (c *Cluster) Release(ids ...string) {
	c.T.Helper()
	for _, id := range ids {
		c.WriteFile("release-"+id, "")
	}
}

// Finish releases tasks and waits for them to succeed.
func (c *Cluster) Finish(ids ...string) {
	c.T.Helper()
	c.Release(ids...)
	for _, id := range ids {
		c.AwaitState(id, api.Succeeded)
	}
}

// CheckRanOnce waits for tasks to end. It checks, by both events and marks, that each ran
// exactly once and succeeded.
func (c *Cluster) CheckRanOnce(ids ...string) {
	c.T.Helper()
	for _, id := range ids {
		c.AwaitState(id, api.Succeeded)
	}
	events := c.Events(ids...)
	marks := c.Marks()
	want := []api.EventKind{api.EventAssigned, api.EventStarted, api.EventSucceeded}
	for _, id := range ids {
		if diff := cmp.Diff(want, events.OfTask(id).Kinds()); diff != "" {
			c.T.Errorf("the events of %s (-want +got):\n%s", id, diff)
		}
		starts := len(marks.Where("start", id))
		ends := len(marks.Where("end", id))
		if starts != 1 || ends != 1 {
			c.T.Errorf("%s started %d times and ended %d times", id, starts, ends)
		}
	}
}

// CheckStartedOnce checks by their marks alone that each task has started exactly once.
func (c *Cluster) CheckStartedOnce(ids ...string) {
	c.T.Helper()
	marks := c.Marks()
	for _, id := range ids {
		if starts := len(marks.Where("start", id)); starts != 1 {
			c.T.Errorf("%s started %d times", id, starts)
		}
	}
}

// CheckRanInOrder checks that the second task started only after the first had ended.
func (c *Cluster) CheckRanInOrder(first, second string) {
	c.T.Helper()
	if c.AwaitMark("start", second).Order < c.AwaitMark("end", first).Order {
		c.T.Errorf("%s started before %s had ended", second, first)
	}
}
