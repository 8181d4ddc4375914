package core

import (
	"cmp"
	"hash/fnv"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// maxInventory bounds the attempts that a worker takes from one host.
const maxInventory = 1 << 16

// audit gathers the inventory of a host that has taken orders in lost history.
type audit struct {
	stamp    protocol.Stamp
	attempts []protocol.Holding
	// after is the page that is awaited.
	after           string
	forgetful, done bool
}

// fingerprint tells a task from another that gets its id after the store has gone back.
// An id that the pool made up names one submission only.
func fingerprint(spec *api.Task, owner string, stored time.Time) uint64 {
	hash := fnv.New64a()
	text := make([]byte, 0, 256)
	if spec.ID == "" {
		text = strconv.AppendInt(text, stored.UnixNano(), 10)
	}
	text = append(text, owner...)
	for _, word := range spec.Command {
		text = append(append(text, 0), word...)
	}
	hash.Write(text)
	return hash.Sum64()
}

// hear takes a heartbeat with a stamp from lost history. Until the audit is adopted, the
// agent takes no order, since none names that stamp.
func (s *State) hear(h *host, beat *protocol.Heartbeat) {
	if h.audit == nil || h.audit.stamp != beat.Stamp {
		h.audit, h.ordered = &audit{stamp: beat.Stamp}, time.Time{}
	}
	a := h.audit
	if s.mustering {
		h.heard = s.arrival()
	}
	if page := beat.Inventory; page != nil && page.After == a.after && !page.Leading && !a.done {
		for _, held := range page.Attempts {
			if held.Seal == s.sealOf(h, &held) {
				a.attempts = append(a.attempts, held)
			}
		}
		a.forgetful, h.ordered = page.Forgetful, time.Time{}
		if a.done = !page.More || len(page.Attempts) == 0 || len(a.attempts) >= maxInventory; !a.done {
			a.after = page.Attempts[len(page.Attempts)-1].Key
		}
	}
	switch {
	case a.done && !s.mustering:
		h.heard = s.arrival()
		s.adopt([]*host{h})
	case !a.done && s.now.Sub(h.ordered) >= orderTransit:
		h.ordered = s.now
		s.notify(h.ID(), h.instance, protocol.Order{Audit: &protocol.Audit{After: a.after}})
	}
}

// testimony is one attempt of an inventory.
type testimony struct {
	*protocol.Holding
	host *host
}

// adoption brings the ledger up to what audited hosts have done.
type adoption struct {
	*State
	// latest has the highest attempt that any host tells of. It settles the earlier ones, whatever their results.
	latest map[identity]int
}

type identity struct {
	task   string
	digest uint64
}

// adopt leaves what it cannot adopt to be stopped.
func (s *State) adopt(hosts []*host) {
	a := adoption{s, map[identity]int{}}
	var unknown []testimony
	for _, h := range hosts {
		for i := range h.audit.attempts {
			if held := &h.audit.attempts[i]; h.active[held.Key] == nil && s.lostHistory(held.Stamp) && held.Outcome != protocol.Declined {
				id := identity{held.Task, held.Print}
				unknown, a.latest[id] = append(unknown, testimony{held, h}), max(a.latest[id], held.Number)
			}
		}
	}
	for _, h := range hosts {
		a.catchUp(h)
		h.vetted, h.echo, h.audited, h.audit = true, h.audit.stamp, h.audit.stamp, nil
		s.orderFor(h).Full = true
	}
	// In the order in which they were started, so that a task's attempts and its dependents follow each other.
	slices.SortStableFunc(unknown, func(a, b testimony) int { return cmp.Or(a.Stamp.Compare(b.Stamp), a.Number-b.Number) })
	var gangs []*task
	for _, w := range unknown {
		if t := a.taskOf(w); t != nil && a.adoptAttempt(t, w) && t.gang != nil {
			gangs = append(gangs, t)
		}
	}
	for _, t := range gangs {
		if slices.ContainsFunc(t.gang.members, func(m *task) bool { return m.state == api.Pending }) {
			s.regroup(t)
		}
	}
}

// catchUp settles the attempts that the ledger has on a host.
func (a adoption) catchUp(h *host) {
	listed := map[string]*protocol.Report{}
	for i := range h.audit.attempts {
		listed[h.audit.attempts[i].Key] = &h.audit.attempts[i].Report
	}
	ours := strings.TrimSuffix(keyOf(a.stamp.Writer, 0), "0")
	for _, t := range h.sortedTasks() {
		switch key := t.last().key; {
		case !t.active() || a.latest[identity{t.id, t.digest}] > len(t.attempts):
		case listed[key] != nil:
			a.conclude(t, *listed[key])
		case strings.HasPrefix(key, ours):
		case t.state == api.Running || h.audit.forgetful:
			a.fail(t, lost, nil, "the store went back in time, and its host no longer knows its result")
		default:
			// Lost history may have given its room to another.
			a.report(t, protocol.Report{Key: key, Outcome: protocol.Declined, Reason: "it had not got the order when the store went back in time"})
		}
	}
}

// displaceable reports whether a task is ever stopped at no cost to it.
func (t *task) displaceable() bool { return t.spec.Preemptible || t.gang != nil }

func (a adoption) conclude(t *task, r protocol.Report) {
	if r.Outcome == protocol.Stopped && t.stopping == "" {
		// Why is lost. Most likely it was cancelled, unless it is of the kind that makes way for others.
		then := ending
		if t.displaceable() {
			then = displacing
		}
		a.halt(t, "stopped by an order that the store has lost", then)
	}
	a.report(t, r)
}

// taskOf finds an attempt's task. If its submission was lost too, it is accepted without a command, and never runs again.
func (a adoption) taskOf(w testimony) *task {
	id := w.Task
	for ; a.named(id) != nil; id += "+" {
		if t := a.find(id); t != nil && t.digest == w.Print {
			return a.realize(id)
		}
	}
	spec := api.Task{Exclusivity: w.Exclusivity, Resources: w.Resources}
	if (api.Document{Tasks: []api.Task{spec}}).Validate(api.ForPlan) != nil || !w.plausible() {
		return nil
	}
	spec.ID = id
	c := Change{Kind: accepted, Task: id, Context: w.Context, Client: w.Owner, Spec: &spec, Print: w.Print}
	if q, err := a.queueFor("", w.Owner); err == nil {
		c.Queue = q.path
	} else {
		paths := slices.Sorted(maps.Keys(a.queues))
		c.Queue = paths[slices.IndexFunc(paths, a.isLeaf)]
	}
	a.decide(c)
	return a.tasks[id]
}

func (t *task) stranger() bool {
	return len(t.command) == 0 && len(t.attempts) > 0 && t.last().why.Code == activity.Adopted
}

// plausible checks what no seal covers.
func (w testimony) plausible() bool {
	return w.host.active[w.Key] == nil && !slices.ContainsFunc(w.GPUs, func(device int) bool { return device < 0 || device >= w.host.Devices() })
}

func (a adoption) adoptAttempt(t *task, w testimony) bool {
	if t.state.Final() || w.Number <= len(t.attempts) || !w.plausible() {
		return false
	}
	if t.active() || t.done() {
		a.orderFor(t.last().host).Full = true
		if t.cancelling() {
			a.fail(t, lost, nil, "the store went back in time")
			return false
		}
		c := t.change(retrying)
		c.Reason = "the store went back in time, and a later attempt has started"
		c.Free = t.displaceable() && t.spent >= t.spec.Retries
		a.decide(c)
	}
	if w.host.Lost && !w.Ended() {
		a.welcome(w.host)
	}
	c := t.change(assigned)
	c.Host, c.Attempt, c.GPUs, c.Key, c.Why = w.host.ID(), w.Number, w.GPUs, w.Key, &placement.Why{Code: activity.Adopted}
	a.decide(c)
	if w.Started || !w.Ended() {
		// One that is about to start must never be ordered to.
		a.decide(t.change(started))
	}
	if w.Number == a.latest[identity{w.Task, w.Print}] {
		a.conclude(t, w.Report)
	}
	return true
}
