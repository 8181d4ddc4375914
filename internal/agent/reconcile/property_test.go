package reconcile

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// world is a reconciler between a careless worker, which places without checking, and
// a network that loses, repeats and reorders. A failure prints its seed.
type world struct {
	reconciler *Reconciler
	disk       State

	// The worker's side.
	token   protocol.FencingToken
	number  uint64
	placed  int
	active  map[string]protocol.Attempt
	seen    map[string]bool
	stopped map[string]bool
	final   map[string]protocol.Outcome

	// Every message ever sent stays deliverable.
	orders  []protocol.Order
	reports []protocol.Report

	// The host's side. results holds what the supervisor has not been told to forget.
	ran     map[string]bool
	running map[string]protocol.Attempt
	results map[string]protocol.Report
}

func (w *world) send(o protocol.Order) protocol.Order {
	w.number++
	o.Host, o.Instance, o.Token, o.Number = "h", "i", w.token, w.number
	w.orders = append(w.orders, o)
	return o
}

func (w *world) sendFull() protocol.Order {
	o := protocol.Order{Full: true}
	for _, key := range sortedKeys(w.active) {
		switch {
		case w.stopped[key]:
			o.Stop = append(o.Stop, key)
		case w.seen[key]:
			o.Keep = append(o.Keep, key)
		default:
			o.Start = append(o.Start, w.active[key])
		}
	}
	return w.send(o)
}

func (w *world) hear(r protocol.Report) {
	_, active := w.active[r.Key]
	w.token.Ledger++
	if r.Outcome == "" {
		w.seen[r.Key] = true
		return
	}
	if active {
		w.final[r.Key] = r.Outcome
		delete(w.active, r.Key)
	}
	w.send(protocol.Order{Forget: []string{r.Key}})
}

// act is the shell. With crash, it dies between storing and starting.
func (w *world) act(t *rapid.T, crash bool) {
	effects := w.reconciler.Effects()
	if effects.Store != nil {
		if effects.Store.Token.Compare(w.disk.Token) < 0 {
			t.Fatalf("the stamp went back from %v to %v", w.disk.Token, effects.Store.Token)
		}
		w.disk.Apply(*effects.Store)
	}
	if crash {
		w.restart()
		return
	}
	for _, a := range effects.Start {
		if _, stored := w.disk.Entries[a.Key]; w.ran[a.Key] || !stored {
			t.Fatalf("%s starts; ran before: %v, stored: %v", a.Key, w.ran[a.Key], stored)
		}
		w.ran[a.Key], w.running[a.Key] = true, a
		w.reconciler.Observe(protocol.Report{Key: a.Key, Started: true})
	}
	for _, key := range effects.Release {
		if e, stored := w.disk.Entries[key]; stored && !e.Ended() {
			t.Fatalf("the result of %s is given up before it is stored", key)
		}
		delete(w.results, key)
	}
	w.reports = append(w.reports, effects.Reports...)
}

func (w *world) restart() {
	w.reconciler = New(testHost, "i", w.disk)
	for _, key := range sortedKeys(w.running) {
		w.reconciler.Observe(protocol.Report{Key: key, Started: true})
	}
	for _, key := range sortedKeys(w.results) {
		w.reconciler.Observe(w.results[key])
	}
	for _, key := range sortedKeys(w.disk.Entries) {
		if _, running := w.running[key]; !running {
			w.reconciler.Missing(key, !w.ran[key])
		}
	}
}

func (w *world) exit(key string) {
	delete(w.running, key)
	w.results[key] = protocol.Report{Key: key, Started: true, Outcome: protocol.Exited}
	w.reconciler.Observe(w.results[key])
}

func (w *world) check(t *rapid.T) {
	var cpu api.Quantity
	for _, a := range w.running {
		cpu += a.Resources[api.CPU]
		for _, b := range w.running {
			if a.Key != b.Key && (a.Exclusivity == api.Exclusive || a.Exclusivity == api.ContextExclusive && a.Context != b.Context) {
				t.Fatalf("%+v runs beside %+v", a, b)
			}
		}
	}
	if cpu > testHost.Capacity[api.CPU] {
		t.Fatalf("%d cpu in use", cpu)
	}
	for _, r := range w.reports {
		if r.Outcome == protocol.Declined && w.ran[r.Key] {
			t.Fatalf("%s was declined, and ran", r.Key)
		}
	}
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// pick favours the newest items, without which most orders would be stale.
func pick[T any](t *rapid.T, items []T) T {
	if len(items) == 0 {
		t.Skip("nothing to pick")
	}
	return items[len(items)-1-rapid.IntRange(0, len(items)-1).Draw(t, "age")]
}

func (w *world) actions() map[string]func(*rapid.T) {
	deliverPerhaps := func(t *rapid.T, o protocol.Order) {
		if rapid.IntRange(0, 3).Draw(t, "luck") < 3 {
			w.reconciler.Order(o)
		}
	}
	return map[string]func(*rapid.T){
		"place": func(t *rapid.T) {
			w.placed++
			a := attempt(fmt.Sprint("k", w.placed), pick(t, []string{"x", "y"}), pick(t, []api.Exclusivity{api.Exclusive, api.ContextExclusive, api.Shared}))
			a.Resources[api.CPU] = api.Quantity(rapid.IntRange(1, 3).Draw(t, "cores")) * api.Core
			w.active[a.Key] = a
			w.token.Ledger++
			deliverPerhaps(t, w.send(protocol.Order{Start: []protocol.Attempt{a}}))
		},
		"cancel": func(t *rapid.T) {
			key := pick(t, sortedKeys(w.active))
			w.stopped[key] = true
			w.token.Ledger++
			deliverPerhaps(t, w.send(protocol.Order{Stop: []string{key}}))
		},
		"give up on an attempt": func(t *rapid.T) {
			delete(w.active, pick(t, sortedKeys(w.active)))
			w.token.Ledger++
		},
		"resend all":     func(t *rapid.T) { deliverPerhaps(t, w.sendFull()) },
		"deliver order":  func(t *rapid.T) { w.reconciler.Order(pick(t, w.orders)) },
		"deliver report": func(t *rapid.T) { w.hear(pick(t, w.reports)) },
		"exit":           func(t *rapid.T) { w.exit(pick(t, sortedKeys(w.running))) },
		"tick":           func(*rapid.T) { w.reconciler.Tick() },
		"": func(t *rapid.T) {
			switch rapid.IntRange(0, 19).Draw(t, "fate") {
			case 7:
				w.restart()
			case 11:
				w.act(t, true)
			case 3, 13:
				// The next input joins this batch.
			default:
				w.act(t, false)
			}
			w.check(t)
		},
	}
}

func TestNothingStartsTwiceAndAllDrains(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{
			reconciler: New(testHost, "i", State{}), token: protocol.FencingToken{Incarnation: 1},
			active: map[string]protocol.Attempt{}, seen: map[string]bool{}, stopped: map[string]bool{}, final: map[string]protocol.Outcome{},
			ran: map[string]bool{}, running: map[string]protocol.Attempt{}, results: map[string]protocol.Report{},
		}
		w.reconciler.Order(w.sendFull())
		t.Repeat(w.actions())

		// The faults end. One full order and its confirmations must settle everything.
		w.reports = nil
		w.reconciler.Order(w.sendFull())
		w.act(t, false)
		w.check(t)
		for _, key := range sortedKeys(w.running) {
			w.exit(key)
		}
		w.act(t, false)
		w.orders = nil
		for _, r := range w.reports {
			w.hear(r)
		}
		for _, o := range w.orders {
			w.reconciler.Order(o)
		}
		w.reconciler.Flush()
		w.act(t, false)
		if len(w.active)+len(w.disk.Entries)+len(w.results)+w.reconciler.Running() > 0 {
			t.Fatalf("left over: active %v, stored %v, results %v", w.active, w.disk.Entries, w.results)
		}
		for key, outcome := range w.final {
			if w.ran[key] != (outcome == protocol.Exited) {
				t.Fatalf("%s ended %s, and ran: %v", key, outcome, w.ran[key])
			}
		}
	})
}
