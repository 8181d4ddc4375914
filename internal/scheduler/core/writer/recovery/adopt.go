package recovery

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// maxInventory bounds the attempts that a worker takes from one host.
const maxInventory = 1 << 16

// audit gathers the inventory of a host that has taken orders in lost history.
type audit struct {
	token    protocol.FencingToken
	attempts []protocol.InventoryEntry
	// after is the page that is awaited.
	after string
	// forgetful means that the host no longer knows of some attempts that it ran.
	forgetful, done bool
}

// Audit takes a heartbeat with a fencing token from lost history. Until the audit is adopted,
// the agent takes no order, since none names that token.
func (r *Resync) Audit(h *host.Host, beat *protocol.Heartbeat, arrived time.Time) {
	notes, agent := r.notesOn(h), r.Agent(h)
	if notes.audit == nil || notes.audit.token != beat.Token {
		notes.audit = &audit{token: beat.Token}
		agent.Ordered = time.Time{}
	}
	a := notes.audit
	if page := beat.Inventory; page != nil && page.After == a.after && !page.Leading && !a.done {
		for _, held := range page.Attempts {
			if held.MAC == r.AttemptMAC(h, &held) {
				a.attempts = append(a.attempts, held)
			}
		}
		agent.Ordered = time.Time{}
		a.forgetful = page.Incomplete
		a.done = !page.More || len(page.Attempts) == 0 || len(a.attempts) >= maxInventory
		if !a.done {
			a.after = page.Attempts[len(page.Attempts)-1].Key
		}
	}
	if r.active || a.done {
		agent.Heard = arrived
	}
	switch {
	case !a.done:
		r.ask(h, protocol.Order{WantInventory: &protocol.InventoryRequest{After: a.after}})
	case !r.active:
		r.adopt([]*host.Host{h})
	}
}

// heldAttempt is one attempt of a host's inventory.
type heldAttempt struct {
	*protocol.InventoryEntry
	host *host.Host
}

// adoption brings the ledger up to what audited hosts have done.
type adoption struct {
	*Resync
	// latest has the highest attempt that any host tells of. It settles the earlier ones, whatever their results.
	latest map[identity]int
}

type identity struct {
	task        string
	fingerprint uint64
}

// adopt leaves what it cannot adopt to be stopped.
func (r *Resync) adopt(hosts []*host.Host) {
	a := adoption{r, map[identity]int{}}
	var unknown []heldAttempt
	for _, h := range hosts {
		attempts := r.notesOn(h).audit.attempts
		for i := range attempts {
			held := &attempts[i]
			if r.Tasks.ActiveAttempt(h, held.Key) == nil && r.FromLostHistory(held.Token) && held.Outcome != protocol.Declined {
				id := identity{held.Task, held.Fingerprint}
				a.latest[id] = max(a.latest[id], held.Number)
				unknown = append(unknown, heldAttempt{held, h})
			}
		}
	}
	for _, h := range hosts {
		notes := r.notesOn(h)
		a.settleKnown(h, notes.audit)
		r.Agent(h).Echo = notes.audit.token
		*notes = hostNotes{checked: true, audited: notes.audit.token}
		r.OrderAll(h)
	}
	// In the order in which they were started, so that a task's attempts and its dependents follow each other.
	slices.SortStableFunc(unknown, func(a, b heldAttempt) int { return cmp.Or(a.Token.Compare(b.Token), a.Number-b.Number) })
	var members []*task.Task
	for _, held := range unknown {
		if t := a.taskOf(held); t != nil && a.adoptAttempt(t, held) && t.Gang() != nil {
			members = append(members, t)
		}
	}
	for _, t := range members {
		if t.Gang().HasPending() {
			r.lifecycle.RestartGang(t)
		}
	}
}

// settleKnown settles the attempts that the ledger has on a host.
func (a adoption) settleKnown(h *host.Host, inventory *audit) {
	listed := map[string]*protocol.Report{}
	for i := range inventory.attempts {
		listed[inventory.attempts[i].Key] = &inventory.attempts[i].Report
	}
	for _, t := range a.Tasks.ActiveInOrder(h) {
		switch key := t.Key(); {
		case !t.Active() || a.latest[identity{t.ID(), t.Fingerprint()}] > t.Attempts():
		case listed[key] != nil:
			a.conclude(t, *listed[key])
		case strings.HasPrefix(key, a.Position().KeyPrefix()):
			// This writer made it, and the host has yet to get the order.
		case t.State() == api.Running || inventory.forgetful:
			a.lifecycle.Lose(t, "the store went back in time, and its host no longer knows its result")
		default:
			// Lost history may have given its room to another.
			const reason = "it had not got the order when the store went back in time"
			a.lifecycle.AttemptReport(t, protocol.Report{Key: key, Outcome: protocol.Declined, Reason: reason})
		}
	}
}

// displaceable reports whether a task is ever stopped at no cost to it.
func displaceable(t *task.Task) bool { return t.Spec().Preemptible || t.Gang() != nil }

func (a adoption) conclude(t *task.Task, r protocol.Report) {
	if r.Outcome == protocol.Stopped && !t.Stopping() {
		// Why is lost. Most likely it was cancelled, unless it is of the kind that makes way for others.
		const reason = "stopped by an order that the store has lost"
		if displaceable(t) {
			a.lifecycle.Displace(t, reason)
		} else {
			a.lifecycle.StopForGood(t, reason)
		}
	}
	a.lifecycle.AttemptReport(t, r)
}

// taskOf finds an attempt's task. If its submission was lost too, it is accepted without a command, and never runs again.
func (a adoption) taskOf(held heldAttempt) *task.Task {
	id := held.Task
	for ; a.Tasks.Named(id) != nil; id += "+" {
		if t := a.Tasks.Find(id); t != nil && t.Fingerprint() == held.Fingerprint {
			return a.lifecycle.Created(id)
		}
	}
	spec := api.Task{Exclusivity: held.Exclusivity, Resources: held.Resources, DedicatedCores: held.DedicatedCores}
	if (api.Document{Tasks: []api.Task{spec}}).Validate(api.ForPlan) != nil || !a.plausible(held) {
		return nil
	}
	spec.ID = id
	c := &change.Accepted{TaskRef: change.TaskRef{Task: id, Context: held.Context}, Owner: held.Owner, Spec: &spec, Fingerprint: held.Fingerprint}
	if q, err := a.admission.QueueFor("", held.Owner); err == nil {
		c.Queue = q.Path()
	} else {
		c.Queue = a.Queues.LeafPaths()[0]
	}
	a.Decide(c)
	return a.Tasks.Get(id)
}

// plausible checks what no MAC covers.
func (a adoption) plausible(held heldAttempt) bool {
	missing := func(device int) bool { return device < 0 || device >= held.host.Devices() }
	return a.Tasks.ActiveAttempt(held.host, held.Key) == nil && !slices.ContainsFunc(held.GPUs, missing)
}

func (a adoption) adoptAttempt(t *task.Task, held heldAttempt) bool {
	if t.State().Final() || held.Number <= t.Attempts() || !a.plausible(held) {
		return false
	}
	if t.Active() || t.Done() {
		a.OrderAll(t.Host())
		if t.Cancelling() {
			a.lifecycle.Lose(t, "the store went back in time")
			return false
		}
		result := change.Result{Reason: "the store went back in time, and a later attempt has started"}
		a.Decide(&change.Retrying{TaskRef: t.Ref(), Result: result, Free: displaceable(t) && !t.HasRetries()})
	}
	if held.host.Lost && !held.Ended() {
		a.markUp(held.host)
	}
	a.Decide(&change.Assigned{
		TaskRef: t.RefOn(held.host, held.Number), GPUs: held.GPUs, AdoptedKey: held.Key, Why: &placement.Why{Code: activity.Adopted},
	})
	if held.Started || !held.Ended() {
		// One that is about to start must never be ordered to.
		a.Decide(&change.Started{TaskRef: t.Ref()})
	}
	if held.Number == a.latest[identity{held.Task, held.Fingerprint}] {
		a.conclude(t, held.Report)
	}
	return true
}
