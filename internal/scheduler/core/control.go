package core

import "github.com/billet-sched/billet/internal/protocol"

// Control is one message of the control stream: a host's reports, a client's
// request, or the reason why it could not be read.
type Control struct {
	Seq uint64
	// Sender is the host or client that the subject names.
	Sender   string
	Trace    string
	Reports  []protocol.Report
	Replicas []protocol.ReplicaReport
	Request  protocol.Request
	Err      error
}

// Control acts on the next message of the control stream.
func (s *State) Control(m Control) {
	if m.Seq <= s.cursor.Control {
		return
	}
	s.cursor.Control, s.step.dirty = m.Seq, true
	err := m.Err
	if err == nil && len(m.Reports)+len(m.Replicas) == 0 {
		err = s.request(&m.Request, m.Sender, m.Trace)
	}
	if err != nil {
		s.reject(Refused{Message: protocol.Cursor{Control: m.Seq}}, m.Sender, m.Trace, err)
		return
	}
	if h := s.hosts[m.Sender]; h != nil {
		for _, report := range m.Reports {
			if t := h.givenUp[report.Key]; t != nil && report.Outcome == protocol.Exited {
				s.reclaimTask(t)
			}
			// Any other key is a repeat, the result of an attempt that has been replaced, or not this host's.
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

func (s *State) request(r *protocol.Request, client, trace string) error {
	if err := r.Validate(); err != nil {
		return err
	}
	switch {
	case r.Scale != nil:
		return s.scale(r.Scale, client, trace)
	case r.CancelContext != "":
		return s.cancelContext(r.CancelContext, client)
	case r.Delete != "":
		return s.deleteService(r.Delete, client, trace)
	case r.Drain != nil:
		return s.requestDrain(r.Drain, client, trace)
	case r.AcceptLoss != nil:
		return s.acceptLoss(r.AcceptLoss, client, trace)
	case r.Settings != nil:
		return s.configure(r.Settings, client, trace)
	case r.Rebalance:
		if err := s.mayOperate(client, "ask for a rebalance"); err != nil {
			return err
		}
		clear(s.avoided)
		s.callForRebalance(client+" asked for it", trace)
	}
	return s.cancelAll(r.Cancel, client)
}
