package core

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// sim runs tasks for drawn times on the real core, a second at a step.
type sim struct {
	*world
	rng     *rand.Rand
	lengths map[string]time.Duration
	count   int
}

func newSim(t *testing.T, seed uint64, hosts int, settings api.Settings) *sim {
	s := &sim{world: newWorld(t.Fatalf), rng: rand.New(rand.NewPCG(seed, 0)), lengths: map[string]time.Duration{}}
	for n := range hosts {
		s.join(api.Host{ID: fmt.Sprint("h", n), Capacity: api.Resources{api.CPU: 8 * api.Core, api.Memory: 32 << 30}})
	}
	s.control(Control{Sender: "ann", Request: protocol.ControlRequest{Settings: &settings}})
	return s
}

func (s *sim) seconds(least, most int) time.Duration {
	return time.Duration(least+s.rng.IntN(most-least+1)) * time.Second
}

func (s *sim) add(task api.Task, length time.Duration) string {
	s.count++
	task.ID = fmt.Sprint("t", s.count)
	s.lengths[task.ID] = length
	s.submit("ann", task)
	return task.ID
}

func (s *sim) waiting(queue string) (n int) {
	for l := range s.writer.replicated.Tasks.Classes() {
		n += l.Len() * asInt(l.Queue().Path() == queue)
	}
	return n
}

func (s *sim) second() {
	s.now = s.now.Add(time.Second)
	var ends []Control
	for _, id := range s.hostOrder {
		for _, t := range s.writer.activeOn(id) {
			if t.StopReason() != "" {
				ends = append(ends, s.reportOf(t.ID(), 0, protocol.Report{Outcome: protocol.Stopped}))
			} else if s.now.Sub(t.Last().Since) >= s.lengths[t.RequestID()] {
				ends = append(ends, s.reportOf(t.ID(), 0, protocol.Report{Outcome: protocol.Exited, ExitCode: new(0)}))
			}
		}
	}
	s.control(ends...)
	s.step((*State).Tick)
	s.events, s.orders, s.records, s.ledger = nil, nil, nil, nil
	clear(s.agents)
}

func cores(n api.Quantity) api.Resources { return api.Resources{api.CPU: n * api.Core} }

func TestLargeWorkStartsInBoundedTime(t *testing.T) {
	const longest = 40
	for name, big := range map[string]api.Task{
		"exclusive":              {Exclusivity: api.Exclusive},
		"whole host":             {Resources: cores(8)},
		"gang of whole hosts":    {Resources: cores(8), Count: 3, Gang: "g"},
		"gang that fills a pool": {Resources: cores(2), Count: 16, Gang: "g"},
	} {
		for seed := range uint64(5) {
			s := newSim(t, seed, 4, api.Settings{})
			var id string
			var since time.Time
			for n := 0; id == "" || s.writer.TaskState(id) == api.Pending; n++ {
				for s.waiting(api.DefaultQueue) < 30 {
					s.add(api.Task{}, s.seconds(5, longest))
				}
				if n == 50 {
					id, since = s.add(big, time.Minute), s.now
				}
				s.second()
				if id != "" && s.now.Sub(since) > testConfig.ReserveAfter+(longest+5)*time.Second {
					why, _ := s.writer.Why(id)
					t.Fatalf("%s, seed %d: %s", name, seed, why.Summary)
				}
			}
			if waited := s.now.Sub(since); waited < testConfig.ReserveAfter {
				t.Errorf("%s, seed %d: it started after %s, so the small tasks did not starve it", name, seed, waited)
			}
		}
	}
}

// Each task runs to its timeout, which is the case that an estimate allows for.
func TestBackfillNeverDelaysAReservation(t *testing.T) {
	backfilled := 0
	for seed := range uint64(8) {
		s := newSim(t, seed, 4, api.Settings{})
		timed := func(task api.Task, length time.Duration) string {
			task.Timeout = api.Duration(length)
			return s.add(task, length)
		}
		var big *task.Task
		var promised time.Time
		for n := 0; big == nil || big.State() == api.Pending; n++ {
			for s.waiting(api.DefaultQueue) < 20 {
				timed(api.Task{Priority: 1 - 2*asInt(big != nil)}, []time.Duration{s.seconds(3, 20), s.seconds(100, 400)}[s.rng.IntN(2)])
			}
			if n == 30 {
				big = s.writer.replicated.Tasks.Get(timed(api.Task{Resources: cores(8), Priority: 2}, time.Minute))
			}
			s.second()
			if big != nil && big.Reservation() != nil && promised.IsZero() {
				promised = s.writer.replicated.Tasks.ExpectedStart(big)
			}
			if n > 1000 {
				t.Fatalf("seed %d: it never started", seed)
			}
		}
		if late := big.Last().Since.Sub(promised); promised.IsZero() || late > 1100*time.Millisecond {
			t.Errorf("seed %d: it started %s after the estimate", seed, late)
		}
		for _, task := range slices.Collect(s.writer.replicated.Tasks.All()) {
			backfilled += asInt(task.Attempts() > 0 && task.Last().Why.Code == activity.Backfilled)
		}
	}
	if backfilled < 8 {
		t.Errorf("only %d tasks were backfilled", backfilled)
	}
}

func TestSaturatedQueuesConvergeToTheirShares(t *testing.T) {
	settings := api.Settings{Queues: []api.Queue{
		{Name: "a", Percent: 60, Queues: []api.Queue{{Name: "x", Percent: 75}, {Name: "y", Percent: 25}}}, {Name: "b", Percent: 30}, {Name: "c", Percent: 10},
	}}
	leaves, want := []string{"c", "b", "a/y", "a/x"}, []float64{10, 30, 15, 45}
	for seed := range uint64(3) {
		s := newSim(t, seed, 12, settings)
		const settling, measured = 100, 200
		var got [4]float64
		for n := range settling + measured {
			// The smallest queue comes first, and borrows the whole pool.
			for i, leaf := range leaves[:1+3*asInt(n > 10)] {
				for s.waiting(leaf) < 15 {
					s.add(api.Task{Queue: leaf, Resources: cores(api.Quantity(1 + s.rng.IntN(2))), Count: 5}, s.seconds(5, 20+10*i))
				}
			}
			s.second()
			for i, leaf := range leaves {
				got[i] += float64(asInt(n >= settling)) * float64(s.writer.replicated.Queues.Get(leaf).Used().CPU)
			}
		}
		for i, leaf := range leaves {
			share := 100 * got[i] / (got[0] + got[1] + got[2] + got[3])
			t.Logf("seed %d: %s has %.2f%%", seed, leaf, share)
			if math.Abs(share-want[i]) > 2 {
				t.Errorf("want %v%%", want[i])
			}
		}
	}
}

// BenchmarkFreedSlot is one step in which a task ends and another takes its place.
func BenchmarkFreedSlot(b *testing.B) {
	for _, waiting := range []int{1000, 100_000} {
		b.Run(fmt.Sprint("waiting=", waiting), func(b *testing.B) {
			const queues, shapes, hosts = 100, 5000, 200
			var settings api.Settings
			for n := range queues {
				settings.Queues = append(settings.Queues, api.Queue{Name: fmt.Sprint("q", n)})
			}
			w := newWorld(b.Fatalf)
			w.control(Control{Sender: "ann", Request: protocol.ControlRequest{Settings: &settings}})
			for n := range hosts {
				w.join(api.Host{ID: fmt.Sprint("h", n), Capacity: api.Resources{api.CPU: 8 * api.Core, api.Memory: 64 << 30}})
			}
			s, rng, count := w.writer, rand.New(rand.NewPCG(1, 0)), 0
			// Arrivals make up for what is placed, outside the time that is measured.
			refill := func() {
				var tasks []api.Task
				for pending := count - len(s.replicated.Tasks.Ended()) - hosts*4; pending+len(tasks) < waiting; {
					shape := rng.IntN(shapes)
					tasks = append(tasks, api.Task{
						ID: fmt.Sprint("t", count+len(tasks)), Context: "c", Queue: fmt.Sprint("q", shape%queues),
						Resources: api.Resources{api.CPU: api.Quantity(1601 + shape%399), api.Memory: api.Quantity(1000+shape) << 20},
					})
				}
				count += len(tasks)
				s.Begin(w.now)
				s.Submit(Submission{Seq: s.Cursor().Submissions + 1, Client: "ann", Documents: []api.Decoded{{Document: api.Document{Tasks: tasks}}}})
				s.Finish()
			}
			refill()
			for n := 0; b.Loop(); n++ {
				h := s.replicated.Hosts.Get(w.hostOrder[n%hosts])
				s.Begin(w.now)
				s.Control(Control{Seq: s.Cursor().Control + 1, Sender: h.ID(), Reports: []protocol.Report{
					{Key: s.activeOn(h.ID())[0].Last().Key, Outcome: protocol.Exited, ExitCode: new(0)},
				}})
				if effects := s.Finish(); len(effects.Orders[0].Start) != 1 {
					b.Fatal("the slot was not filled")
				}
				if n%100 == 99 {
					b.StopTimer()
					refill()
					b.StartTimer()
				}
			}
		})
	}
}
