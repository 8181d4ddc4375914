package sim

import (
	"fmt"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/pkg/api"
)

// largeArray is more tasks than the pool creates at a time.
const largeArray = 300

// job is one entry of a document. Its command is its name, so a start shows whose it is whatever the pool calls it.
type job struct {
	// digest is the image that its attempts have run.
	digest string
	api.Task
	// stored counts its copies in the submissions stream.
	stored       int
	acknowledged bool
}

func (w *world) drawTask() api.Task {
	name := fmt.Sprint("t", len(w.jobs))
	t := api.Task{
		ID: name, Command: []string{name}, Context: pick(w, "x", "y"), Retries: pick(w, 0, 2), Priority: pick(w, 0, 0, 1),
		Exclusivity: pick(w, api.Shared, api.Shared, api.Shared, api.ContextExclusive, api.Exclusive), Count: pick(w, 0, 0, 0, 3),
		Resources: api.Resources{api.CPU: pick[api.Quantity](w, 500, 1000, 2000), api.GPU: pick[api.Quantity](w, 0, 0, 0, 500, 1000, 2000)},
		Planner:   pick(w, api.Planners()...),
		LostAfter: w.drawDuration(0, 2*time.Second, 9*time.Second), RetryDelay: w.drawDuration(0, 300*ms, 3*time.Second),
	}
	if w.preempts {
		t.Queue, t.Preemptible = pick(w, "default", "other"), w.chance(0.7)
	}
	switch {
	case w.chance(0.08):
		t.Gang, t.Count, t.Exclusivity, t.Resources, t.Preemptible = name, 2, api.Shared, nil, false
	case w.chance(0.004):
		// Only the first of these tasks exist at a time, and their cancellation takes several steps.
		t.Count, t.Priority = pick(w, largeArray, largeArray, 2500), -1
	case w.chance(0.2):
		t.ID, t.Count = "", 0
	case len(w.jobs) > 0 && w.chance(0.15):
		if before := w.jobs[fmt.Sprint("t", w.IntN(len(w.jobs)))]; before.acknowledged && before.ID != "" && !w.rolledBack {
			t.After, t.AfterFailure = []string{before.ID}, w.chance(0.5)
		}
	}
	if len(w.jobs)%5 == 2 && t.Count < largeArray {
		t.Image = "tools"
	}
	w.drawCores(&t)
	w.drawFiles(&t)
	return t
}

// drawDuration leaves a field at its default half of the time.
func (w *world) drawDuration(from ...time.Duration) *api.Duration {
	if w.chance(0.5) {
		return nil
	}
	return new(api.Duration(pick(w, from...)))
}

// submit sends a new task, and plans the next.
func (w *world) submit() {
	if w.now >= stormFor {
		return
	}
	defer w.after(w.upTo(2500*ms), w.submit)
	if w.preempts && len(w.pool.Settings().Queues) == 0 {
		return
	}
	j := &job{Task: w.drawTask()}
	w.jobs[j.Command[0]] = j
	w.deliver(j, api.Document{Tasks: []api.Task{j.Task}})
	cancel := protocol.ControlRequest{Cancel: []string{j.ID}}
	switch {
	case j.Count >= largeArray:
		w.after(w.upTo(20*time.Second), func() { w.cancelForGood(j) })
	case j.ID != "" && w.chance(0.1):
		w.after(w.upTo(8*time.Second), func() { w.request(cancel) })
	case w.chance(0.02):
		w.after(w.upTo(8*time.Second), func() { w.request(protocol.ControlRequest{CancelContext: j.Context}) })
	}
}

func (w *world) request(r protocol.ControlRequest) {
	w.appendControl(core.Control{Sender: "ann", Request: r})
}

// cancelForGood cancels a job whenever the pool has it open, since a rollback may undo a cancellation.
func (w *world) cancelForGood(j *job) {
	w.after(2*time.Second, func() { w.cancelForGood(j) })
	if state := w.pool.TaskState(j.ID); state != "" && !state.Final() {
		w.request(protocol.ControlRequest{Cancel: []string{j.ID}})
		// A second request is likely to find the step full.
		w.after(w.upTo(20*ms), func() { w.request(protocol.ControlRequest{CancelContext: j.Context}) })
	}
}

// operate does what an operator must after the storm: it ends the drains, and gives up data that is gone.
func (w *world) operate() {
	for _, a := range w.agents {
		if h := w.hosts[a.name]; h != nil && h.draining {
			w.request(protocol.ControlRequest{Drain: &protocol.Drain{Host: a.name, Undo: true}})
		}
	}
	if status, _ := w.pool.Service(serviceName); status.Waiting > 0 && (w.wiped || w.rolledBack) && w.now > stormFor+30*time.Second {
		w.request(protocol.ControlRequest{AcceptLoss: &protocol.AcceptLoss{Service: serviceName}})
	}
}

// configure is sent until the pool has it, since a rollback may take it away.
func (w *world) configure() {
	w.after(time.Second, w.configure)
	if len(w.pool.Settings().Queues) == 0 {
		w.appendControl(core.Control{Sender: "ann", Request: protocol.ControlRequest{Settings: &api.Settings{
			Queues: []api.Queue{{Name: "default"}, {Name: "other"}}, Preemption: api.Preemption{Enabled: true, Grace: new(api.Duration(0))},
		}}})
	}
}

// repeats reports whether a job may be stored twice. Only an id that the pool still has makes that safe.
func (w *world) repeats(j *job) bool { return j.ID != "" && !w.forgets() }

// deliver sends a document until it is acknowledged, or once if its repeat is not safe.
func (w *world) deliver(j *job, doc api.Document) {
	if j.acknowledged {
		return
	}
	client, once := &node{name: "ann"}, len(doc.Tasks) > 0 && !w.repeats(j)
	sent := false
	w.send(client, func() {
		if once && sent {
			return
		}
		sent = true
		j.stored++
		w.store.submissions = append(w.store.submissions, submission{core.Submission{
			Seq: uint64(len(w.store.submissions) + 1), Stored: epoch.Add(w.now), Client: "ann", Documents: []api.Decoded{{Document: doc}},
		}, j})
		w.news()
		w.send(client, func() { j.acknowledged = true })
	})
	if !once {
		w.after(time.Second, func() { w.deliver(j, doc) })
	}
}
