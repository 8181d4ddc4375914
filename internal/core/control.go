package core

import (
	"cmp"
	"fmt"

	"github.com/billet-sched/billet/internal/wire"
	"github.com/billet-sched/billet/pkg/api"
)

// Control is one message of the control stream: a host's reports, a client's
// request, or the reason why it could not be read.
type Control struct {
	Seq uint64
	// Sender is the host or client that the subject names.
	Sender   string
	Trace    string
	Reports  []wire.Report
	Replicas []wire.ReplicaReport
	Request  wire.Request
	Err      error
}

// Control acts on the next message of the control stream.
func (s *State) Control(m Control) {
	if m.Seq <= s.cursor.Control {
		return
	}
	s.cursor.Control, s.step.dirty = m.Seq, true
	err := m.Err
	if err == nil {
		err = s.request(&m.Request, m.Sender, m.Trace)
	}
	if err != nil {
		s.reject(Refused{Message: wire.Cursor{Control: m.Seq}}, m.Sender, m.Trace, err)
		return
	}
	if h := s.hosts[m.Sender]; h != nil {
		for _, report := range m.Reports {
			// Any other key is a repeat, a late result from a lost host, or not this host's.
			if t := h.active[report.Key]; t != nil {
				s.report(t, report)
			}
		}
		for _, report := range m.Replicas {
			// A lost host reports anew once it is up.
			if r := h.replicas[report.Key]; r != nil && !h.Lost {
				s.replicaReport(r, report)
			}
		}
	}
}

func (s *State) request(r *wire.Request, client, trace string) error {
	switch {
	case r.Scale != nil:
		return s.scale(r.Scale, client, trace)
	case r.Delete != "":
		return s.deleteService(r.Delete, client, trace)
	case r.Drain != nil:
		return s.requestDrain(r.Drain, client, trace)
	case r.Settings != nil:
		return s.configure(r.Settings, client, trace)
	case r.Rebalance:
		clear(s.avoided)
		s.callForRebalance(client+" asked for it", trace)
	}
	return s.cancelAll(r.Cancel, client)
}

func (s *State) cancelAll(ids []string, client string) error {
	for _, id := range ids {
		if s.tasks[id] == nil {
			return fmt.Errorf("the pool has no task %q", id)
		}
	}
	reason := "cancelled by " + client
	for _, id := range ids {
		switch t := s.tasks[id]; {
		case t.state == api.Pending:
			s.end(t, cancelled, nil, reason)
		case t.active() && !t.cancelling():
			s.halt(t, reason, false)
		}
	}
	return nil
}

// halt stops an attempt. Its capacity stays taken until the agent says that the processes are gone.
func (s *State) halt(t *task, reason string, evicted bool) {
	c := t.change(stopping)
	c.Reason, c.Evicted = reason, evicted
	s.decide(c)
	order := s.orderFor(t.last().host)
	order.Stop = append(order.Stop, t.last().key())
}

func (s *State) report(t *task, r wire.Report) {
	if r.Started && t.state == api.Assigned {
		s.decide(t.change(started))
	}
	if r.Outcome == "" {
		return
	}
	order := s.orderFor(t.last().host)
	order.Forget = append(order.Forget, r.Key)
	reason := bounded(r.Reason)
	switch {
	case r.Outcome == wire.Exited && r.ExitCode != nil && *r.ExitCode == 0:
		s.end(t, succeeded, r.ExitCode, "")
	case r.Outcome == wire.Exited && r.ExitCode != nil:
		s.fail(t, failed, r.ExitCode, cmp.Or(reason, fmt.Sprintf("exited with code %d", *r.ExitCode)))
	case r.Outcome == wire.TimedOut:
		s.fail(t, failed, r.ExitCode, cmp.Or(reason, "timed out after "+t.spec.Timeout.String()))
	case r.Outcome == wire.Stopped && t.cancelling():
		s.end(t, cancelled, r.ExitCode, t.stopping)
	case r.Outcome == wire.Stopped && t.evicted:
		s.fail(t, lost, r.ExitCode, t.stopping)
	case r.Outcome == wire.Stopped:
		s.fail(t, lost, r.ExitCode, "its agent stopped it while shutting down")
	case r.Outcome == wire.Declined && t.cancelling():
		s.end(t, cancelled, nil, t.stopping)
	case r.Outcome == wire.Declined && t.state == api.Assigned:
		c := t.change(retrying)
		c.Declined, c.Reason = true, "the host declined it: "+reason
		s.requeue(t, c)
	default:
		s.fail(t, lost, nil, cmp.Or(reason, "its result is unknown"))
	}
}

// fail ends an attempt that did not succeed, and the task too unless it has retries left.
func (s *State) fail(t *task, kind Kind, exitCode *int, reason string) {
	switch {
	case t.cancelling() && kind == lost:
		// Nobody saw it stop, so it would be wrong to call it cancelled.
		s.end(t, lost, exitCode, reason+"; it was being "+t.stopping)
	case !t.cancelling() && t.spent < t.spec.Retries:
		c := t.change(retrying)
		c.ExitCode, c.Reason, c.Avoid = exitCode, reason, s.hostsToAvoid(t, kind)
		s.requeue(t, c)
	default:
		s.end(t, kind, exitCode, reason)
	}
}

func (s *State) requeue(t *task, c Change) {
	s.decide(c)
	s.step.fresh = append(s.step.fresh, t)
}

func (s *State) end(t *task, kind Kind, exitCode *int, reason string) {
	dependents := s.dependents[t.id]
	c := t.change(kind)
	c.ExitCode, c.Reason = exitCode, reason
	s.decide(c)
	for _, next := range dependents {
		if s.cancelIfDoomed(next, t); next.line != nil {
			s.step.fresh = append(s.step.fresh, next)
		}
	}
}

// cancelIfDoomed cancels t if it needed before to succeed, and before did not.
func (s *State) cancelIfDoomed(t, before *task) {
	if t.state == api.Pending && !t.spec.AfterFailure && before.state.Final() && before.state != api.Succeeded {
		s.end(t, cancelled, nil, fmt.Sprintf("it was to run after %s, which ended as %s", before.id, before.state))
	}
}
