package bench

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// scaleSizes is how many different amounts of memory the tasks ask for.
	scaleSizes = 16
	// scaleWindow is how many submissions may be ahead of their events.
	scaleWindow = 8
)

// Scale describes a large pool, in which half the tasks run and half wait.
type Scale struct {
	Options
	Hosts, Tasks int
	// Hold is how long the full pool is watched for hosts that are wrongly lost, under each writer.
	Hold time.Duration
}

// Scaled is the result of a Scale run. Times are in seconds.
type Scaled struct {
	Hosts   int `json:"hosts"`
	Running int `json:"running"`
	Waiting int `json:"waiting"`
	// Load is the time from the first submission to the last task's event.
	Load float64 `json:"load"`
	// Takeover runs from a kill of the writer, and ColdStart from the start of a worker
	// where there is none, to the `assigned` event of a task submitted then.
	Takeover  float64 `json:"takeover"`
	ColdStart float64 `json:"cold_start"`
	// These are the three workers, each at its end, and the servers.
	Writer   Usage `json:"writer"`
	Follower Usage `json:"follower"`
	Cold     Usage `json:"cold"`
	Servers  Usage `json:"servers"`
	// Idle is the processor time of a second of heartbeats: the servers' and both workers'.
	Idle float64 `json:"idle"`
}

// scaleRun follows the events of one run.
type scaleRun struct {
	*harness
	Scale
	result      Scaled
	up, started int
	// room has a token for each submission in the window, and reached is told of each phase's last event.
	room    chan struct{}
	reached chan struct{}
	// allStarted is closed once every task that fits has been reported started.
	allStarted chan struct{}
}

// RunScale returns an error if a host is lost, a task is placed twice or missed, or a worker has forgotten any.
func RunScale(ctx context.Context, scale Scale) (Scaled, error) {
	r, err := newHarness(ctx, scale.Options, tuning{SeparateWorkers: true, MaxTasks: scale.Tasks + 2})
	if err != nil {
		return Scaled{}, err
	}
	defer r.close()
	run := &scaleRun{harness: r, Scale: scale, room: make(chan struct{}, scaleWindow), reached: make(chan struct{}, 4)}
	run.result.Hosts = scale.Hosts
	run.allStarted = make(chan struct{})
	if err := run.runPhases(); err != nil {
		return Scaled{}, r.rootCause(err)
	}
	return run.result, context.Cause(r.ctx)
}

func (s *scaleRun) slots() int { return max(1, s.Tasks/2/s.Hosts) }

func (s *scaleRun) fit() int { return min(s.Tasks, s.slots()*s.Hosts) }

func (s *scaleRun) runPhases() error {
	writer := s.children()[len(s.children())-1]
	events, err := s.subscribe()
	if err != nil {
		return err
	}
	events.limit += s.Hold
	s.running.Go(func() { s.fail(events.until(s.note)) })
	hosts := make([]api.Host, s.Hosts)
	for i := range hosts {
		hosts[i] = api.Host{
			ID:       "host-" + strconv.Itoa(i),
			Capacity: api.Resources{api.CPU: api.Quantity(s.slots()) * api.Core, api.Memory: 1 << 50},
		}
	}
	if _, err := s.simulate(hosts, behaviour{starts: true}); err != nil {
		return err
	}
	follower, err := s.startWorker()
	if err := errors.Join(err, s.reach()); err != nil {
		return err
	}
	if err := errors.Join(s.load(), s.await(s.allStarted), s.hold()); err != nil {
		return err
	}

	s.progressf("killing the writer")
	s.result.Takeover, err = s.replace(writer, &s.result.Writer, "probe-1", func() error { return nil })
	if err != nil {
		return err
	}
	s.progressf("killing its successor, and starting a worker afresh")
	var cold *process
	if s.result.ColdStart, err = s.replace(follower, &s.result.Follower, "probe-2", func() (err error) {
		cold, err = s.startWorker()
		return err
	}); err != nil {
		return err
	}
	if err := s.verify(); err != nil {
		return err
	}
	s.result.Cold, err = cold.ask(askHeap)
	if err != nil {
		return err
	}
	cold.stop()
	s.result.Servers, err = s.ask(askUsage)
	return err
}

func (s *scaleRun) reach() error { return s.await(s.reached) }

func (s *scaleRun) await(reached <-chan struct{}) error {
	select {
	case <-reached:
		return nil
	case <-s.ctx.Done():
		return context.Cause(s.ctx)
	}
}

// note takes an event. It never ends the subscription.
func (s *scaleRun) note(e *api.Event) bool {
	switch {
	case e.Context == "probe":
		if e.Kind == api.EventAssigned {
			s.reached <- struct{}{}
		}
	case e.Kind == api.EventHostUp:
		s.up++
		if s.up == s.Hosts {
			s.reached <- struct{}{}
		}
	case e.Kind == api.EventAssigned:
		s.result.Running++
		s.decided()
	case e.Kind == api.EventQueued:
		s.result.Waiting++
		s.decided()
	case e.Kind == api.EventStarted:
		s.started++
		if s.started == s.fit() {
			close(s.allStarted)
		}
	case e.Kind != api.EventReserved && e.Kind != api.EventUnreserved:
		s.fail(fmt.Errorf("unexpected %s event: %s%s %s", e.Kind, e.Task, e.Host, e.Reason))
	}
	return false
}

func (s *scaleRun) decided() {
	switch n := s.result.Running + s.result.Waiting; {
	case n > s.Tasks:
		s.fail(errors.New("a task was decided twice"))
	case n == s.Tasks:
		s.reached <- struct{}{}
	case n%s.Batch == 0:
		<-s.room
		s.throttledProgressf("%d of %d tasks run or wait", n, s.Tasks)
	}
}

func (s *scaleRun) load() error {
	began := time.Now()
	for n := 0; n < s.Tasks; {
		var doc api.Document
		for ; len(doc.Tasks) < s.Batch && n < s.Tasks; n++ {
			doc.Tasks = append(doc.Tasks, api.Task{
				ID: "task-" + strconv.Itoa(n), Command: []string{"work", "--item", strconv.Itoa(n)},
				Resources: api.Resources{api.Memory: api.Quantity(1+n%scaleSizes) << 28},
			})
		}
		select {
		case s.room <- struct{}{}:
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		}
		if err := s.submitUntilStored(doc); err != nil {
			return err
		}
	}
	err := s.reach()
	s.result.Load = time.Since(began).Seconds()
	return err
}

// hold also lets the follower catch up. Its last third is measured.
func (s *scaleRun) hold() (err error) {
	s.progressf("watching %d hosts for %s", s.Hosts, s.Hold)
	var used [2]Usage
	for i, span := range []time.Duration{s.Hold - s.Hold/3, s.Hold / 3} {
		wakeup.Sleep(s.ctx, span)
		used[i], err = s.ask(askUsage)
		if err != nil {
			return err
		}
	}
	s.result.Idle = used[1].since(used[0]).CPUSeconds / (s.Hold / 3).Seconds()
	return nil
}

// replace kills a worker, and times the next placement. It then watches on, since a
// new writer judges no host and takes no snapshot at first.
func (s *scaleRun) replace(worker *process, used *Usage, probe string, then func() error) (seconds float64, err error) {
	*used, err = worker.ask(askLast)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	worker.kill()
	if err := then(); err != nil {
		return 0, err
	}
	s.running.Go(func() {
		s.failIf(s.submitUntilStored(api.Document{Tasks: []api.Task{{
			ID:        probe,
			Context:   "probe",
			Command:   []string{"true"},
			Resources: api.Resources{api.CPU: 0},
		}}}))
	})
	err = s.reach()
	if err != nil {
		return 0, err
	}
	seconds = time.Since(began).Seconds()
	s.progressf("watching %d hosts for %s", s.Hosts, s.Hold)
	wakeup.Sleep(s.ctx, s.Hold)
	return seconds, context.Cause(s.ctx)
}

// verify compares the last worker's counts with the events.
func (s *scaleRun) verify() error {
	var q activity.QueueStatus
	for status, err := range s.client.Queues(s.ctx) {
		if err != nil {
			return err
		}
		q = status
	}
	fit := s.fit()
	if s.result.Running != fit || q.Active.Tasks != fit+2 || q.Waiting.Tasks+q.Reserved.Tasks != s.Tasks-fit {
		return fmt.Errorf("the result is wrong: %d tasks fit and %d were assigned, and with two probes the pool has %d active and %d waiting",
			fit, s.result.Running, q.Active.Tasks, q.Waiting.Tasks+q.Reserved.Tasks)
	}
	return nil
}
