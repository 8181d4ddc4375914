package explain

import (
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/activity"
)

// A diagnosis takes a look at every host, so reviews happen between steps, in slices of bounded size.
const (
	// reviewEvery is the least time between two looks at why one class waits.
	reviewEvery = time.Second
	// gangsPerReview is about how many parked gangs are diagnosed anew in each reviewEvery.
	gangsPerReview = 32
	// maxReviewed is how many classes of a context ReviewContext explains.
	maxReviewed = 16
	// These are what a review's budget pays, in hosts looked at: to name a task in
	// a record, for any look at a class, and to diagnose each member of a gang.
	recordCost = 2
	lookCost   = 20
	memberCost = 20
)

// review is what is known of why one class waits.
type review struct {
	class *task.Class
	// diagnosis is nil until there is one. It was made at the time diagnosed, and that version of the hosts.
	diagnosis *placement.Diagnosis
	diagnosed time.Time
	version   uint64
	// reviewed is the time of its last turn in the rotation.
	reviewed time.Time
	// unrecorded lists the tasks that no record names yet.
	unrecorded []*task.Task
}

// Record asks for an activity record of why a task waits for a host.
func (x *Explainer) Record(t *task.Task) {
	r := x.reviews[t.Class()]
	if r == nil {
		r = &review{class: t.Class()}
		x.reviews[r.class] = r
	}
	if len(r.unrecorded) == 0 {
		x.unrecorded = append(x.unrecorded, r)
	}
	r.unrecorded = append(r.unrecorded, t)
}

// RecordAll asks for a record for the first task of every class.
func (x *Explainer) RecordAll() {
	var firsts []*task.Task
	for c := range x.Tasks.Classes() {
		firsts = append(firsts, c.First())
	}
	slices.SortFunc(firsts, task.BySerial)
	for _, t := range firsts {
		x.Record(t)
	}
}

// recordOnce is Record, except that one record serves for all the first attempts of an array.
func (x *Explainer) recordOnce(t *task.Task) {
	if a := t.Array(); a != nil && t.Attempts() == 0 {
		if x.recordedArrays[a] && x.reviews[t.Class()] != nil {
			return
		}
		x.recordedArrays[a] = true
	}
	x.Record(t)
}

// Review returns records for tasks that have begun to wait, and for those whose
// reasons have changed. It stops once it has looked at about budget hosts.
func (x *Explainer) Review(now time.Time, budget int) []*activity.Record {
	if x.recovery.Resyncing() {
		return nil
	}
	v := reviewer{Explainer: x, now: now, budget: budget}
	for ; v.budget > 0 && len(x.unrecorded) > 0; x.unrecorded = x.unrecorded[1:] {
		v.look(x.unrecorded[0])
	}
	for _, f := range v.followers {
		v.records.Blocked(f.tasks, f.diagnosis)
	}
	for range len(x.rotation) {
		r := x.rotation[0]
		exists := r.class.Len() > 0
		if v.budget <= 0 || exists && now.Sub(r.reviewed) < reviewEvery {
			break
		}
		x.rotation = x.rotation[1:]
		if exists {
			v.look(r)
			v.rotate(r)
		}
	}
	return v.records.Close(now, x.Token().Ledger)
}

// ReviewContext returns records of why a context's most urgent tasks wait now.
func (x *Explainer) ReviewContext(now time.Time, context string) []*activity.Record {
	if !x.Tasks.ContextOpen(context) {
		return nil
	}
	var classes []*task.Class
	for c := range x.Tasks.Classes() {
		if c.Key().Context == context {
			classes = append(classes, c)
		}
	}
	slices.SortFunc(classes, (*task.Class).Compare)
	var records step.Recorder
	for _, c := range classes[:min(len(classes), maxReviewed)] {
		records.Blocked(c.Tasks()[:min(c.Len(), step.MaxAlike)], new(x.diagnose(c.First(), nil)))
	}
	return records.Close(now, x.Token().Ledger)
}

// reviewer is one call of Review.
type reviewer struct {
	*Explainer
	now     time.Time
	budget  int
	records step.Recorder
	// shared has the hosts' diagnoses for classes that differ only in priority, or in
	// contexts that neither hold nor shun a host. special has the names of the others.
	shared    map[task.ClassKey]*placement.Diagnosis
	special   map[string]bool
	followers []*followers
}

// followers is the gangs of one context that have begun to wait behind one that asks the same. They share a record.
type followers struct {
	behind    *task.Class
	context   string
	diagnosis *placement.Diagnosis
	tasks     []*task.Task
}

func (v *reviewer) rotate(r *review) {
	r.reviewed = v.now
	v.rotation = append(v.rotation, r)
}

func (v *reviewer) setDiagnosis(r *review, d *placement.Diagnosis) {
	r.diagnosis = d
	r.diagnosed = v.now
	r.version = v.Hosts.Version()
}

func (v *reviewer) look(r *review) {
	v.budget -= lookCost
	c := r.class
	tasks := slices.DeleteFunc(r.unrecorded, func(t *task.Task) bool { return t.Class() != c })
	r.unrecorded = nil
	if c.Len() == 0 {
		return
	}
	before := r.diagnosis
	if before == nil {
		v.rotate(r)
		if v.follow(r, tasks) {
			return
		}
	}
	if before == nil || r.version != v.Hosts.Version() && v.due(r) {
		v.setDiagnosis(r, v.diagnoseClass(c))
	}
	if before != nil && before != r.diagnosis && before.Causes() != r.diagnosis.Causes() {
		tasks = slices.SortedFunc(slices.Values(c.Tasks()), task.BySerial)
	}
	v.budget -= recordCost * len(tasks)
	v.records.Blocked(tasks, r.diagnosis)
}

// follow adds a class's tasks to a record of followers, and reports false if it is no such gang.
func (v *reviewer) follow(r *review, tasks []*task.Task) bool {
	behind, context := v.scheduler.ParkedBehind(r.class), r.class.Key().Context
	if behind == nil {
		return false
	}
	// Gangs arrive in runs, so only the latest record is worth a look.
	if n := len(v.followers); n == 0 || v.followers[n-1].behind != behind || v.followers[n-1].context != context {
		d := v.diagnoseClass(behind)
		d.Summary = "it asks the same as an earlier gang: " + d.Summary
		v.followers = append(v.followers, &followers{behind: behind, context: context, diagnosis: d})
	}
	f := v.followers[len(v.followers)-1]
	f.tasks = append(f.tasks, tasks...)
	v.setDiagnosis(r, f.diagnosis)
	return true
}

func (v *reviewer) due(r *review) bool {
	if r.class.Gang() == nil {
		return true
	}
	return v.now.Sub(r.diagnosed) >= reviewEvery*time.Duration(v.scheduler.GangStats().Parked/gangsPerReview)
}

func (v *reviewer) diagnoseClass(c *task.Class) *placement.Diagnosis {
	if c.Gang() != nil || c.Reserved() > 0 {
		v.budget -= v.Hosts.Len() + memberCost*len(c.Unit())
		return new(v.diagnose(c.First(), nil))
	}
	if v.shared == nil {
		v.shared = map[task.ClassKey]*placement.Diagnosis{}
		v.special = v.specialContexts()
	}
	key := task.ClassKey{Shape: c.Key().Shape}
	if v.special[c.Key().Context] {
		key.Context = c.Key().Context
		key.Owner = c.Owner()
	}
	if v.shared[key] == nil {
		v.shared[key] = new(v.Index.Diagnose(v.Tasks.Demand(c.First())))
		v.budget -= v.Hosts.Len()
	}
	return new(v.diagnose(c.First(), v.shared[key]))
}

// specialContexts returns the contexts that hold or shun a host.
func (v *reviewer) specialContexts() map[string]bool {
	special := map[string]bool{}
	for _, h := range v.Hosts.All() {
		if context := h.Hold().Context; context != "" {
			special[context] = true
		}
		for _, work := range h.AvoidedBy {
			special[work.Context] = true
		}
	}
	return special
}
