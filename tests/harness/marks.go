package harness

import (
	"fmt"
	"strings"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/pids"
)

// MarksFile is in the cluster's directory. All tasks and replicas append to it, so the order
// of its lines is the order in which things really happened.
const MarksFile = "marks"

// Mark is a line that the process of a task or a replica wrote.
type Mark struct {
	// Order is the line's position among all marks.
	Order int
	// Word says what the process was doing, such as "start".
	Word string
	// For a replica, Task is the partition, as in db/0, and Attempt is the epoch.
	Task    string
	Attempt int
	Host    string
	// Process wrote the mark. For a hook's mark, it is the replica.
	pids.Process
	// GPUs is the process's CUDA_VISIBLE_DEVICES.
	GPUs string
}

// Marks are in the order in which they were written.
type Marks []Mark

// Marks returns all that have been written so far.
func (c *Cluster) Marks() Marks {
	c.T.Helper()
	var all Marks
	for line := range strings.Lines(ReadFile(c.T, c.Path(MarksFile))) {
		line, complete := strings.CutSuffix(line, "\n")
		if !complete {
			break
		}
		fields := strings.Split(line, "|")
		m := Mark{Order: len(all), Word: fields[0], Task: fields[1], Host: fields[3], GPUs: fields[5]}
		_, err := fmt.Sscan(fields[2], &m.Attempt)
		expect.NoError(c.T, err)
		m.Process, err = pids.Parse(fields[4])
		expect.NoError(c.T, err)
		all = append(all, m)
	}
	return all
}

// Where returns a task's marks with the given word.
func (all Marks) Where(word, task string) Marks {
	return filter(all, func(m Mark) bool { return m.Word == word && m.Task == task })
}

// AwaitMark returns a task's first mark with the given word.
func (c *Cluster) AwaitMark(word, task string) Mark {
	c.T.Helper()
	var found Marks
	expect.Eventually(c.T, func() error {
		found = c.Marks().Where(word, task)
		return expect.That(len(found) > 0, "task %s has left no mark %q", task, word)
	})
	return found[0]
}
