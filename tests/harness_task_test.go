package tests

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/billet-sched/billet/pkg/api"
)

// marksFile is appended to by all of a cluster's tasks, so the order of its lines
// is the order in which things really happened.
const marksFile = "marks"

// prelude gives a script the cluster's directory as $dir, and two functions.
// `mark WORD` appends a mark. `hold` returns once the test releases the task, and
// exits if the test binary has died.
const prelude = `dir=$1 tester=$2
mark() {
	echo "$1|$BILLET_TASK|$BILLET_ATTEMPT|$BILLET_HOST|$$|$CUDA_VISIBLE_DEVICES|$TRACEPARENT" >>"$dir/` + marksFile + `"
}
hold() {
	until [ -e "$dir/release-$BILLET_TASK" ]; do
		kill -0 "$tester" || exit 1
		sleep 0.05
	done
}
`

// script returns a task that runs shell text after the prelude.
func (c *cluster) script(id, text string) api.Task {
	return api.Task{ID: id, Command: []string{"sh", "-c", prelude + text, id, c.dir, strconv.Itoa(os.Getpid())}}
}

// quick returns a task that ends at once.
func (c *cluster) quick(id string) api.Task { return c.script(id, "mark start; mark end") }

// held returns a task that runs until it is released.
func (c *cluster) held(id string) api.Task { return c.script(id, "mark start; hold; mark end") }

// stubborn returns a held task that answers SIGTERM with a mark "term" and carries on.
func (c *cluster) stubborn(id string) api.Task {
	return c.script(id, "trap 'mark term' TERM; mark start; hold; mark end")
}

// on pins a task to a host.
func on(host string, task api.Task) api.Task {
	task.Zone = host
	return task
}

// release lets every attempt of the tasks past hold, now or when it gets there.
func (c *cluster) release(ids ...string) {
	c.t.Helper()
	for _, id := range ids {
		must(c.t, os.WriteFile(c.path("release-"+id), nil, 0o600))
	}
}

// mark is a line that a task's process wrote.
type mark struct {
	// order is the line's place among all marks.
	order             int
	word, task, host  string
	attempt, pid      int
	gpus, traceparent string
}

// alive reports whether the process that wrote the mark still exists.
func (m mark) alive() bool { return !errors.Is(syscall.Kill(m.pid, 0), syscall.ESRCH) }

type marks []mark

func (c *cluster) marks() marks {
	c.t.Helper()
	var all marks
	for line := range strings.Lines(readFile(c.t, c.path(marksFile))) {
		line, whole := strings.CutSuffix(line, "\n")
		if !whole {
			break
		}
		f := strings.Split(line, "|")
		m := mark{order: len(all), word: f[0], task: f[1], host: f[3], gpus: f[5], traceparent: f[6]}
		_, err := fmt.Sscan(f[2]+" "+f[4], &m.attempt, &m.pid)
		must(c.t, err)
		all = append(all, m)
	}
	return all
}

func (all marks) where(word, task string) marks {
	return slices.DeleteFunc(slices.Clone(all), func(m mark) bool { return m.word != word || m.task != task })
}

// awaitMark returns a task's first mark with the given word.
func (c *cluster) awaitMark(word, task string) mark {
	c.t.Helper()
	var found marks
	eventually(c.t, func() error {
		found = c.marks().where(word, task)
		return unless(len(found) > 0, "task %s has left no mark %q", task, word)
	})
	return found[0]
}

// run submits a task, and returns its start mark once the pool too knows that it runs.
func (c *cluster) run(task api.Task) mark {
	c.t.Helper()
	c.submit(task)
	c.await(task.ID, api.Running)
	return c.awaitMark("start", task.ID)
}

// checkSuccession checks that next started only after previous had ended.
func (c *cluster) checkSuccession(previous, next string) {
	c.t.Helper()
	if c.awaitMark("start", next).order < c.awaitMark("end", previous).order {
		c.t.Errorf("%s started before %s had ended", next, previous)
	}
}
