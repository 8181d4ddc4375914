package core

import (
	"github.com/billet-sched/billet/internal/scheduler/core/state"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/queue"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/admit"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/explain"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/lifecycle"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/liveness"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/pass"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/quarantine"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/recovery"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/replicas"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
)

// writer is the rules, each with what only the writer knows.
type writer struct {
	step       *step.Step
	admission  *admit.Gate
	lifecycle  *lifecycle.Manager
	scheduler  *pass.Scheduler
	replicas   *replicas.Controller
	liveness   *liveness.Monitor
	quarantine *quarantine.Monitor
	resync     *recovery.Resync
	explainer  *explain.Explainer
}

func newWriter(replicated *state.State, cfg *Config) *writer {
	w := &writer{step: step.New(replicated, cfg)}
	// Each rule calls those before it, apart from these two calls.
	unpark := func(g *task.Gang) { w.scheduler.Unpark(g) }
	markUp := func(h *host.Host) { w.liveness.MarkUp(h) }

	w.replicas = replicas.New(w.step)
	w.quarantine = quarantine.New(w.step, w.replicas)
	w.lifecycle = lifecycle.New(w.step, w.quarantine, unpark)
	w.admission = admit.New(w.step, w.lifecycle, w.replicas)
	w.scheduler = pass.New(w.step, w.lifecycle, w.quarantine, w.replicas)
	w.resync = recovery.New(w.step, w.lifecycle, w.replicas, w.admission, markUp)
	w.liveness = liveness.New(w.step, w.lifecycle, w.replicas, w.quarantine, w.resync)
	w.explainer = explain.New(w.step, w.scheduler, w.replicas, w.resync)
	return w
}

// The writer is the state's Observer, and passes each notice on to the rules that keep something about its subject.

func (w *writer) HostOpened(h *host.Host)                { w.scheduler.HostOpened(h) }
func (w *writer) HostMoved()                             { w.scheduler.HostMoved() }
func (w *writer) QueuesReplaced()                        { w.scheduler.QueuesReplaced() }
func (w *writer) QueuesResized()                         { w.scheduler.QueuesResized() }
func (w *writer) Refunded(q *queue.Queue, owner string)  { w.scheduler.Refunded(q, owner) }
func (w *writer) ClassAdded(c *task.Class)               { w.scheduler.ClassAdded(c) }
func (w *writer) ClassChanged(c *task.Class)             { w.scheduler.ClassChanged(c) }
func (w *writer) TaskWaiting(t *task.Task)               { w.step.NoteWaiting(t) }
func (w *writer) GangUncreated(g *task.Gang)             { w.lifecycle.GangUncreated(g) }
func (w *writer) ReplicaStateChanged(r *service.Replica) { w.replicas.ReplicaStateChanged(r) }

func (w *writer) TaskLeavingClass(t *task.Task) {
	w.scheduler.TaskLeavingClass(t)
	w.explainer.TaskLeavingClass(t)
}

func (w *writer) ClassRemoved(c *task.Class) {
	w.scheduler.ClassRemoved(c)
	w.explainer.ClassRemoved(c)
}

func (w *writer) TaskForgotten(t *task.Task) {
	w.lifecycle.TaskForgotten(t)
	w.quarantine.TaskForgotten(t)
	w.explainer.TaskForgotten(t)
}

func (w *writer) HostForgotten(h *host.Host) {
	w.step.ForgetAgent(h)
	w.lifecycle.ForgetHost(h)
	w.scheduler.ForgetHost(h)
	w.liveness.ForgetHost(h)
	w.quarantine.ForgetHost(h)
	w.resync.ForgetHost(h)
}
