package sim

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	ms = time.Millisecond
	// stormFor is how long faults go on, and healWithin how long the work then has to drain.
	stormFor, healWithin = 45 * time.Second, 15 * time.Minute
)

var config = core.Config{HostTimeout: 5 * time.Second, ReserveAfter: 4 * time.Second, KeepFor: 24 * time.Hour, KeepTasks: 1000, BrakeFor: 10 * time.Second, Secret: "secret"}

// world is one run. Everything in it happens on one goroutine, in order of simulated time.
type world struct {
	*rand.Rand
	config core.Config
	now    time.Duration
	agenda agenda
	serial int

	store   store
	workers []*worker
	agents  []*agent
	jobs    map[string]*job
	promises
	// preempts means that two queues take their guarantees back from each other.
	preempts bool
	// commands means that agents run the service's replicas, rather than programs that have joined.
	commands bool
	// checks means that those commands have a ready check.
	checks bool
	// wiped means that some host has lost its data directory.
	wiped bool
	// trouble is the chance that a message is lost, repeated or late.
	trouble float64
	// era counts the store's restarts, which drop every message in flight.
	era int
	// calmUntil spares hosts and the network, so that a rollback meets the promises' conditions.
	calmUntil time.Duration
	seen      map[string]int
}

type happening struct {
	at     time.Duration
	serial int
	do     func()
}

type agenda []happening

func (a agenda) Len() int { return len(a) }
func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].serial < a[j].serial
}
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(x any)   { *a = append(*a, x.(happening)) }
func (a *agenda) Pop() any     { last := (*a)[len(*a)-1]; *a = (*a)[:len(*a)-1]; return last }

func emptyWorld(seed uint64, keepFor time.Duration) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), config: config, jobs: map[string]*job{}, seen: map[string]int{}}
	w.config.KeepFor = keepFor
	w.promises = newPromises(w.config)
	return w
}

func newWorld(seed uint64) *world {
	w := emptyWorld(seed, config.KeepFor)
	w.populate()
	if w.chance(0.5) {
		w.addService()
	}
	return w
}

// populate adds the workers and the hosts.
func (w *world) populate() {
	w.trouble = pick(w, 0, 0.02, 0.1, 0.2)
	for range 2 + w.IntN(2) {
		w.addWorker()
	}
	for i := range 3 + w.IntN(3) {
		w.join(api.Host{ID: fmt.Sprint("h", i), Capacity: api.Resources{api.CPU: api.Quantity(2+i%3) * api.Core, api.GPU: api.Quantity(i%3) * api.Device}})
	}
	w.preempts = w.chance(0.3)
	if w.preempts {
		w.after(0, w.configure)
	}
}

func pick[T any](w *world, from ...T) T { return from[w.IntN(len(from))] }

func (w *world) chance(p float64) bool { return w.Float64() < p }

func (w *world) upTo(most time.Duration) time.Duration {
	return 1 + time.Duration(w.Int64N(int64(most)))
}

func (w *world) after(d time.Duration, do func()) {
	w.serial++
	heap.Push(&w.agenda, happening{w.now + d, w.serial, do})
}

func (w *world) logf(format string, args ...any) {
	if *verbose {
		fmt.Printf("%9.3f %s\n", w.now.Seconds(), fmt.Sprintf(format, args...))
	}
}

// node is a process, which can be down, paused or cut off.
type node struct {
	name string
	// life counts its starts, so that nothing meant for one reaches the next.
	life                  int
	down                  bool
	pausedUntil, cutUntil time.Duration
}

// own returns do as something that only this life of a node does, and not while it is paused.
func (w *world) own(n *node, do func()) func() {
	life := n.life
	var when func()
	when = func() {
		switch {
		case n.down || n.life != life:
		case w.now < n.pausedUntil:
			w.after(n.pausedUntil-w.now, when)
		default:
			do()
		}
	}
	return when
}

func (w *world) troubled(weight float64) bool {
	return w.now >= w.calmUntil && w.chance(w.trouble*weight)
}

// send carries a message between a node and the store. It may arrive never, twice, or after later ones.
func (w *world) send(n *node, arrive func()) {
	if w.now < n.cutUntil || w.troubled(0.5) {
		return
	}
	era := w.era
	for again := true; again; again = w.troubled(0.5) {
		delay := w.upTo(3 * ms)
		if w.troubled(1) {
			delay = w.upTo(pick(w, 50*ms, time.Second, 12*time.Second))
		}
		w.after(delay, func() {
			if w.era == era {
				arrive()
			}
		})
	}
}

type breach string

func (w *world) failf(format string, args ...any) { panic(breach(fmt.Sprintf(format, args...))) }

// run returns the promise that was broken, if any was.
func (w *world) run() (broken string) {
	defer func() {
		if fault := recover(); fault != nil {
			broken = fmt.Sprintf("at %s: %v", w.now, fault)
			if !is[breach](fault) {
				broken += "\n" + string(debug.Stack())
			}
		}
	}()
	w.after(0, w.submit)
	w.after(2*time.Second, w.fault)
	w.runUntil(stormFor)
	w.heal()
	for left := w.unfinished(); left != ""; left = w.unfinished() {
		if w.now > stormFor+healWithin {
			w.failf("the work does not drain: %s", left)
		}
		w.operate()
		w.runUntil(w.now + time.Second)
	}
	return ""
}

func is[T any](v any) bool { _, ok := v.(T); return ok }

func (w *world) runUntil(end time.Duration) {
	for len(w.agenda) > 0 && w.agenda[0].at <= end {
		next := heap.Pop(&w.agenda).(happening)
		w.now = next.at
		next.do()
	}
	w.now = end
}
