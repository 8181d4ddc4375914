package core

import (
	"maps"
	"slices"
	"strconv"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// touch gives a host its next order number, once per commit. Followers count too,
// so a takeover needs no resync of hosts that are in step.
func (s *State) touch(h *host) {
	if commit := s.stamp.Ledger + 1; h.touched != commit {
		h.touched = commit
		h.number++
	}
}

// orderFor returns the order that a host gets at the end of this step. Every
// decision that touches a host must call it, or the agent sees a gap.
func (s *State) orderFor(h *host) *protocol.Order {
	if h.order == nil {
		h.order = &protocol.Order{Version: protocol.Version, Host: h.ID()}
		s.step.mail = append(s.step.mail, h)
	}
	return h.order
}

// mail has the order for a replica's host say how the replica is at the end of the step.
func (s *State) mail(r *replica) {
	if s.orderFor(r.host); !r.mailed {
		r.mailed, r.host.changed = true, append(r.host.changed, r)
	}
}

// notify sends an agent an order without a stamp.
func (s *State) notify(host, instance string, notice protocol.Order) {
	notice.Version, notice.Host, notice.Instance = protocol.Version, host, instance
	s.step.notices = append(s.step.notices, notice)
}

func (s *State) takeOrders() []protocol.Order {
	orders := make([]protocol.Order, 0, len(s.step.mail)+len(s.step.notices))
	var stamp protocol.Stamp
	if len(s.step.mail) > 0 {
		stamp = s.sealed(s.stamp)
	}
	for _, h := range s.step.mail {
		if s.mustering {
			for _, r := range h.changed {
				r.mailed = false
			}
			h.order, h.changed, h.owed = nil, nil, true
			continue
		}
		order := *h.order
		replicas := h.changed
		if order.Full {
			order, replicas = s.fullOrder(h), h.sortedReplicas()
		}
		for _, r := range replicas {
			if r.mailed = false; r.stopping {
				order.Drop = append(order.Drop, r.key)
			} else {
				order.Replicas = append(order.Replicas, r.toOrder())
			}
		}
		order.Instance, order.Stamp, order.Number, order.Term = h.instance, stamp, h.number, h.term
		if h.echo != (protocol.Stamp{}) && h.echo.Writer != stamp.Writer {
			order.Follows, order.Overrules = new(h.echo), h.echo.Compare(stamp) > 0 && s.foreign(h.echo)
		}
		if len(order.Start)+len(order.Replicas) > 0 && h.Overcommitted() {
			order.Capacity = h.Effective()
		}
		h.order, h.changed, h.ordered = nil, nil, s.now
		orders = append(orders, order)
	}
	// Notices go last, so that a heartbeat which one calls for echoes this step's order.
	return append(orders, s.step.notices...)
}

func (s *State) fullOrder(h *host) protocol.Order {
	order := protocol.Order{Version: protocol.Version, Host: h.ID(), Full: true, Interval: s.beatInterval()}
	// In order of assignment, so that the agent's own check sees each hold come about.
	for _, t := range h.sortedTasks() {
		switch a := t.last(); {
		case t.stopping != "":
			order.Stop = append(order.Stop, a.key)
		case t.state == api.Running:
			order.Keep = append(order.Keep, a.key)
		default:
			order.Start = append(order.Start, s.toStart(t))
		}
	}
	order.Keep = append(order.Keep, slices.Sorted(maps.Keys(h.givenUp))...)
	return order
}

func (s *State) toStart(t *task) protocol.Attempt {
	held := protocol.Holding{Report: protocol.Report{Key: t.last().key}, Task: t.id, Number: len(t.attempts), Print: t.digest, Owner: t.owner, Context: t.context}
	exec := protocol.ExecSpecOf(t.spec)
	exec.Command, exec.Env = t.command, t.environment()
	return protocol.Attempt{
		Key: t.last().key, Task: t.id, Number: len(t.attempts), Context: t.context, Owner: t.owner, Print: t.digest, Exclusivity: t.spec.Exclusivity,
		Resources: t.resources, GPUs: t.last().gpus, ExecSpec: exec,
		Traceparent: t.trace, Seal: s.sealOf(t.last().host, &held),
	}
}

// environment adds to the task's own what tells it its place in an array or a gang.
func (t *task) environment() map[string]string {
	if t.array == nil && t.gang == nil {
		return t.env
	}
	env := map[string]string{}
	if maps.Copy(env, t.env); t.array != nil {
		env["BILLET_INDEX"], env["BILLET_COUNT"] = strconv.Itoa(int(t.index)), strconv.Itoa(t.spec.Count)
	}
	if t.gang != nil {
		t.gang.tellRank(t, env)
	}
	return env
}
