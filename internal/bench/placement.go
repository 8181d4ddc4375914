package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/cli/plan"
	"github.com/billet-sched/billet/pkg/api"
)

// DefaultBatch is how many tasks go in one submission.
const DefaultBatch = 1000

// clientName owns the tasks.
const clientName = "bench"

// Placement is the result of a placement run.
type Placement struct {
	// PerSecond is Placed over Seconds, the time from the first submission to the
	// last `assigned` event at a JetStream subscriber.
	PerSecond float64 `json:"per_second"`
	Placed    int     `json:"placed"`
	Waiting   int     `json:"waiting"`
	Seconds   float64 `json:"seconds"`
	Hosts     int     `json:"hosts"`
	Batch     int     `json:"batch"`
	// StartedSeconds runs to the last `started` event, if agents report starts.
	StartedSeconds float64 `json:"started_seconds,omitempty"`
	// RawPerSecond is measured with a Batch of 1: acknowledged publishes of the same
	// messages, on a stream of the same kind that nothing reads.
	RawPerSecond float64 `json:"raw_per_second,omitempty"`
	// Cost runs until every agent has its orders, and every start its event.
	Cost
}

// RunPlacement submits a document's tasks, in order, to a pool of the document's
// hosts and settings. No task ends. It returns an error unless the result is verified.
func RunPlacement(ctx context.Context, doc api.Document, opts Options) (Placement, error) {
	if len(doc.Hosts) == 0 || len(doc.Tasks) == 0 {
		return Placement{}, errors.New("a placement benchmark needs a document with both hosts and tasks")
	}
	result := Placement{Hosts: len(doc.Hosts), Batch: cmp.Or(opts.Batch, DefaultBatch)}
	s, err := newDocumentRun(ctx, doc, opts, opts.Starts)
	if err != nil {
		return result, err
	}
	defer s.close()
	out, err := s.publisher(result.Batch)
	if err != nil {
		return result, err
	}
	s.progressf("submitting %d tasks", len(s.tasks))
	done := s.measure()
	stored := make(chan struct{})
	began := time.Now()
	s.running.Go(func() {
		defer close(stored)
		s.failIf(out.submit(s.tasks, result.Batch))
	})
	if err := s.follow(func(*api.Event) { result.Seconds = time.Since(began).Seconds() }); err != nil {
		return result, err
	}
	if err := s.awaitStarts(); err != nil {
		return result, err
	}
	if opts.Starts {
		result.StartedSeconds = time.Since(began).Seconds()
	}
	if err := s.agents.confirm(s.assigned); err != nil {
		return result, fmt.Errorf("the result is wrong: %w", s.rootCause(err))
	}
	result.Cost = done()
	result.Placed = len(s.assigned)
	result.Waiting = len(s.tasks) - len(s.assigned)
	if result.Placed > 0 {
		result.PerSecond = float64(result.Placed) / result.Seconds
	}
	<-stored
	if err := s.verify(); err != nil || result.Batch > 1 {
		return result, err
	}
	s.progressf("publishing the same messages to a stream that nothing reads")
	result.RawPerSecond, err = out.rawRate(s.tasks)
	if err != nil {
		return result, fmt.Errorf("measure raw publishes: %w", s.rootCause(err))
	}
	return result, nil
}

// runnable makes a plan's tasks fit for submission in several documents. It refuses
// what makes a task wait although it fits, since verify would take that for a fault.
func runnable(doc api.Document) ([]api.Task, error) {
	if doc.Settings != nil && len(doc.Settings.Queues) > 0 {
		return nil, errors.New("settings.queues: a placement benchmark cannot verify queues: remove them")
	}
	if i := slices.IndexFunc(doc.Tasks, func(t api.Task) bool { return t.Gang != "" }); i >= 0 {
		return nil, fmt.Errorf(`tasks[%d].gang: a placement benchmark cannot verify gangs: remove it, or use "billet plan"`, i)
	}
	tasks, err := plan.Expand(doc.Tasks)
	for i := range tasks {
		t := &tasks[i]
		t.Queue = ""
		t.After = nil
		t.AfterFailure = false
		if len(t.Command) == 0 {
			t.Command = []string{"true"}
		}
	}
	return tasks, err
}

// submit returns once the inbox has every task. A refusal shows among the events.
func (p *publisher) submit(tasks []api.Task, batch int) error {
	subject := p.harness.pool.Submit(clientName)
	for chunk := range slices.Chunk(tasks, batch) {
		msg, err := submission(subject, chunk)
		if err == nil {
			err = p.publish(msg)
		}
		if err != nil {
			return err
		}
	}
	return p.await(0)
}
