package core

import (
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/solver"
)

// Effects is what a step asks of the world. Nothing else may leave before the commit, if there is one, is stored.
type Effects struct {
	Commit  *Commit
	Orders  []protocol.Order
	Records []*activity.Record
}

// Begin starts a step. Only the writer runs steps.
func (s *State) Begin(now time.Time) { s.writer.step.Begin(now) }

// Submit accepts or rejects each document of the next submission.
func (s *State) Submit(m Submission) {
	cursor := s.Cursor()
	if m.Seq <= cursor.Submissions {
		return
	}
	cursor.Submissions = m.Seq
	s.writer.step.Consume(cursor)
	s.writer.admission.Submit(m)
}

// Control is one message of the control stream: a host's reports, a client's
// request, or the reason why it could not be read.
type Control struct {
	Seq uint64
	// Sender is the host or client that the subject names.
	Sender   string
	Trace    string
	Reports  []protocol.Report
	Replicas []protocol.ReplicaReport
	Request  protocol.ControlRequest
	Err      error
}

// Control acts on the next message of the control stream.
func (s *State) Control(m Control) {
	w := s.writer
	cursor := s.Cursor()
	if m.Seq <= cursor.Control {
		return
	}
	cursor.Control = m.Seq
	w.step.Consume(cursor)
	err := m.Err
	if err == nil && len(m.Reports)+len(m.Replicas) == 0 {
		err = w.request(&m.Request, m.Sender, m.Trace)
	}
	if err != nil {
		w.step.Reject(change.Refused{Message: protocol.Cursor{Control: m.Seq}}, m.Sender, m.Trace, err)
		return
	}
	if h := s.replicated.Hosts.Get(m.Sender); h != nil {
		for _, report := range m.Reports {
			w.lifecycle.HostReport(h, report)
		}
		for _, report := range m.Replicas {
			w.replicas.Report(h, report)
		}
	}
}

func (w *writer) request(r *protocol.ControlRequest, client, trace string) error {
	if err := r.Validate(); err != nil {
		return err
	}
	switch {
	case r.Scale != nil:
		return w.replicas.Scale(r.Scale, client, trace)
	case r.CancelContext != "":
		return w.lifecycle.CancelContext(r.CancelContext, client)
	case r.Delete != "":
		return w.replicas.Delete(r.Delete, client, trace)
	case r.Drain != nil:
		return w.liveness.Drain(r.Drain, client, trace)
	case r.AcceptLoss != nil:
		return w.replicas.AcceptLoss(r.AcceptLoss, client, trace)
	case r.Settings != nil:
		changed, err := w.admission.Configure(r.Settings, client, trace)
		if changed {
			w.explainer.RecordAll()
		}
		return err
	case r.Announce:
		// The writer has taken note, and there is nothing to decide.
		return nil
	case r.Rebalance:
		return w.replicas.RequestRebalance(client, trace)
	}
	return w.lifecycle.Cancel(r.Cancel, client)
}

// Heartbeat takes note of a valid heartbeat.
func (s *State) Heartbeat(beat *protocol.Heartbeat) { s.writer.liveness.Heartbeat(beat) }

// Probed says that the probe sent at the given time has come back, after every heartbeat that was stored before it.
func (s *State) Probed(sent time.Time) { s.writer.liveness.Probed(sent) }

// Solved adopts the result of a job from NextJob.
func (s *State) Solved(job *Job, result solver.Result, err error) {
	s.writer.replicas.Solved(job, result, err)
}

// Tick does what depends on time alone. Call it a few times a second, after the step's other inputs.
func (s *State) Tick() {
	w := s.writer
	if w.resync.Resyncing() {
		w.resync.CallHosts()
		return
	}
	w.lifecycle.Continue()
	w.quarantine.Tick()
	w.liveness.Tick()
	w.replicas.Tick()
	for _, t := range w.lifecycle.Forgive() {
		w.explainer.Record(t)
	}
	w.lifecycle.EndDelays()
	w.scheduler.Tick()
	w.lifecycle.ForgetOld()
	w.liveness.ForgetOld()
}

// Continue does a slice of the work that Behind tells of.
func (s *State) Continue() {
	if !s.writer.resync.Resyncing() {
		s.writer.lifecycle.Continue()
	}
}

// Finish places what it can and ends the step. Replicas come before tasks, which would otherwise take all new room.
func (s *State) Finish() Effects {
	w := s.writer
	w.resync.EndIfDone()
	w.replicas.Reconcile()
	if w.resync.Resyncing() {
		w.step.WithholdOrders()
	} else {
		w.replicas.Advance()
		w.replicas.OfferRoom(w.scheduler.Opened())
		w.replicas.Reconcile()
		w.scheduler.Place()
	}
	w.explainer.AnnounceWaits()
	commit := w.step.Commit()
	return Effects{Commit: commit, Orders: w.step.TakeOrders(w.replicas.Describe), Records: w.step.TakeRecords()}
}

// The rest is called between steps.

// Behind reports whether large work is left over from earlier steps. The caller should then run
// a step with Continue as soon as it has served its other inputs. Tick continues it too, slowly.
func (s *State) Behind() bool {
	w := s.asWriter()
	return !w.resync.Resyncing() && (w.scheduler.Behind() || w.lifecycle.Behind())
}

// NextJob returns the rebalance that is due, or nil. Pass each job to Solved before asking for another.
func (s *State) NextJob(now time.Time) *Job { return s.writer.replicas.NextJob(now) }

// Review returns records for tasks that have begun to wait, and for those whose
// reasons have changed. It stops once it has looked at about budget hosts.
func (s *State) Review(now time.Time, budget int) []*activity.Record {
	return s.writer.explainer.Review(now, budget)
}
