package sim

import (
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// A host lists what it has run in several heartbeats.
func TestAHostTellsOfHundredsOfTasksAfterARollback(t *testing.T) {
	t.Parallel()
	const count = 600
	w := emptyWorld(1, config.KeepFor)
	w.addWorker()
	w.runUntil(time.Second)
	j := &job{Task: api.Task{ID: "t", Command: []string{"t"}, Count: count, Resources: api.Resources{api.CPU: 1}}}
	w.jobs["t"] = j
	w.deliver(j, api.Document{Tasks: []api.Task{j.Task}})
	w.runUntil(2 * time.Second)
	w.store.copy = w.store.clone()

	w.join(api.Host{ID: "h", Capacity: api.Resources{api.CPU: count / 3}})
	for w.seen["succeeded"] < count*2/3 {
		w.runUntil(w.now + 100*ms)
	}
	w.store.streams, w.rolledBack = *w.store.copy, true
	w.audit(0)
	w.restartStore()
	for w.unfinished() != "" && w.now < time.Hour {
		w.runUntil(w.now + time.Second)
	}
	if w.unfinished() != "" || w.seen["starts"] != count || w.seen["adopted"] < count*2/3 {
		t.Errorf("%s; %v", w.unfinished(), w.seen)
	}
}

// A host starts an attempt and drops it, on orders that a rollback undoes, and is then ordered to start it again.
func TestADroppedAttemptDoesNotStartAgainAfterARollback(t *testing.T) {
	t.Parallel()
	d := reconcile.New(api.Host{ID: "h", Capacity: api.Resources{api.CPU: api.Core}}, "first", reconcile.State{})
	starts := 0
	order := func(number uint64, attempts ...protocol.Attempt) {
		token := protocol.FencingToken{Incarnation: 1, Ledger: number}
		o := protocol.Order{Version: protocol.Version, Host: "h", Instance: "first", Token: token, Number: number, Full: true, Start: attempts}
		if verdict := d.Order(o); verdict != reconcile.Taken {
			t.Fatalf("order %d is %s", number, verdict)
		}
		starts += len(d.Effects().Start)
	}
	attempt := protocol.Attempt{Key: "k", Task: "t", Number: 1, ExecSpec: protocol.ExecSpec{Command: []string{"t"}}, Resources: api.Resources{api.CPU: api.Core}}
	order(1, attempt)
	d.Observe(protocol.Report{Key: "k", Started: true})
	order(2)
	d.Observe(protocol.Report{Key: "k", Started: true, Outcome: protocol.Stopped})
	d.Effects()
	order(3, attempt)
	if starts != 1 {
		t.Errorf("the attempt started %d times", starts)
	}
}
