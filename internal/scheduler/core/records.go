package core

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// A record is kept to about maxWeight attempts' worth, so that it fits a message.
// A context that needs more in one pass gets further records.
const (
	maxWeight = 256
	// maxAlike is how many requests one attempt lists beside its own.
	maxAlike = 500
)

// recorder builds the activity records of one pass.
type recorder struct {
	open map[recordKey]*openRecord
	all  []*activity.Record
	// runs has the same tallies in the order of the decisions, whatever their contexts.
	runs []*activity.Record
}

// run returns the tallies that the next decision in a queue goes to.
func (r *recorder) run(queue string) *activity.Tallies {
	if n := len(r.runs); n == 0 || r.runs[n-1].Queue != queue {
		r.runs = append(r.runs, &activity.Record{Queue: queue, Tallies: activity.NewTallies()})
	}
	return &r.runs[len(r.runs)-1].Tallies
}

type recordKey struct{ context, queue string }

type openRecord struct {
	*activity.Record
	weight int
}

// about returns the record for a task's context, with room for so much more.
func (r *recorder) about(t *task, weight int) *activity.Record {
	return r.in(recordKey{t.context, t.queue.path}, t.spec.Priority, weight)
}

func (r *recorder) in(key recordKey, priority, weight int) *activity.Record {
	record := r.open[key]
	if record == nil || record.weight+weight > maxWeight {
		if r.open == nil {
			r.open = map[recordKey]*openRecord{}
		}
		record = &openRecord{Record: activity.NewRecord(0, key.context, key.queue, priority)}
		r.open[key], r.all = record, append(r.all, record.Record)
	}
	record.weight += weight
	record.Priority = max(record.Priority, priority)
	return record.Record
}

func (r *recorder) close(now time.Time, pass uint64) []*activity.Record {
	for _, record := range r.all {
		record.Pass = pass
		record.Close(now.UTC())
	}
	return r.all
}

func stepFor(t *task, level activity.Level, state activity.State, code activity.Code, diagnostic string) activity.Attempt {
	return activity.Attempt{
		Level: level, State: state, Code: code, Diagnostic: diagnostic,
		RequestID: t.request(), RequestPriority: new(t.spec.Priority), TraceID: traceID(t.trace),
	}
}

func (r *recorder) allocated(t *task, resources api.Resources, fulfilled bool) {
	why := t.last().why
	a := stepFor(t, activity.LevelNode, activity.Allocated, why.Code, why.String())
	a.Task, a.Host, a.Excluded = t.id, t.last().host.ID(), why.Excluded()
	record := r.about(t, 1)
	record.Add(a)
	entry := activity.Entry{Task: t.id, Queue: t.queue.path, Fulfilled: fulfilled}
	record.Allocate(entry, resources)
	r.run(entry.Queue).Allocate(entry, resources)
}

func (r *recorder) reserved(t *task, state activity.State) {
	a := stepFor(t, activity.LevelNode, state, activity.Reservation, "the host takes no other work that could delay it")
	a.Task, a.Host = t.id, t.reservation.ID()
	record := r.about(t, 1)
	record.Add(a)
	for _, tallies := range []*activity.Tallies{&record.Tallies, r.run(t.queue.path)} {
		if state == activity.ReReserved {
			tallies.Renew()
		} else {
			tallies.Reserve(activity.Entry{Task: t.id, Queue: t.queue.path}, t.resources)
		}
	}
}

func (r *recorder) dependent(t *task, detail string) {
	if t.index == 0 {
		r.about(t, 1).Add(stepFor(t, activity.LevelRequest, activity.Skipped, activity.Dependency, detail))
	}
}

func (r *recorder) preempted(t *task, detail string) {
	a := stepFor(t, activity.LevelNode, activity.Skipped, activity.Preemption, detail)
	a.Task, a.Host = t.id, t.last().host.ID()
	r.about(t, 1).Add(a)
}

func ofQueue(code activity.Code) bool {
	return code == activity.QueueMax || code == activity.OwnerLimit || code == activity.BeyondLimit || code == activity.QueueOrder
}

// blocked records why tasks of one line wait: the nearest hosts, then all hosts folded.
func (r *recorder) blocked(tasks []*task, d *placement.Diagnosis) {
	tasks = slices.CompactFunc(slices.Clone(tasks), func(a, b *task) bool { return a.request() == b.request() })
	if len(tasks) > 0 && len(d.Reasons) > 0 && ofQueue(d.Reasons[0].Code) {
		// It has a record to itself, which then closes as rejected.
		a := stepFor(tasks[0], activity.LevelQueue, activity.Rejected, d.Reasons[0].Code, d.Reasons[0].Detail)
		r.about(tasks[0], maxWeight).Add(a)
	}
	for len(tasks) > 0 {
		t, alike := tasks[0], tasks[1:min(len(tasks), 1+maxAlike)]
		tasks = tasks[1+len(alike):]
		record := r.about(t, 8+len(d.Reasons)+len(d.Excluded)+len(alike)/4)
		for _, near := range d.Nearest {
			if len(near.Blockers) == 0 {
				continue
			}
			details := make([]string, len(near.Blockers))
			for i, b := range near.Blockers {
				details[i] = b.Detail
			}
			a := stepFor(t, activity.LevelNode, activity.Rejected, near.Blockers[0].Code, bounded(strings.Join(details, "\n")))
			a.Host = near.Host
			record.Add(a)
		}
		a := stepFor(t, activity.LevelRequest, activity.Skipped, "", bounded(d.Summary))
		if a.Reasons, a.Excluded = d.Reasons, d.Excluded; len(d.Reasons) > 0 {
			a.Code = d.Reasons[0].Code
		}
		for _, other := range alike {
			a.Alike = append(a.Alike, other.request())
		}
		record.Add(a)
	}
}

// replica records a decision about a replica, in its service's context.
func (r *recorder) replica(about *replica, c *Change) {
	p := about.partition
	a := activity.Attempt{
		Level: activity.LevelNode, State: activity.Accepted, Code: activity.Rebalanced, RequestID: p.name(), Host: c.Host, TraceID: traceID(c.Trace),
	}
	record := r.in(recordKey{context: p.claim(nil).Context}, 0, 1)
	did := "dropped"
	switch c.Kind { //nolint:exhaustive // The rest is a drop.
	case replicaAdded:
		if did = "added as " + about.role; c.Replica.From != "" {
			did = "moved from " + c.Replica.From
		}
		a.State, a.Task = activity.Allocated, p.name()
		record.Allocate(activity.Entry{Task: p.name()}, p.service.spec.Request(p.number))
	case replicaUpdated:
		did, a.Code = "restarted", activity.RolledOut
	case roleChanged:
		if did = "made " + about.role; about.goal == "" && !about.replaced() {
			a.Code = activity.Failover
		}
	}
	a.Diagnostic = did + ": " + c.Reason
	record.Add(a)
}

// shortfalls records why replicas have no place.
func (r *recorder) shortfalls(list []activity.Shortfall, traceID string) {
	for _, u := range list {
		a := activity.Attempt{
			Level: activity.LevelRequest, State: activity.Skipped, RequestID: fmt.Sprintf("%s/%d", u.Service, u.Partition),
			Diagnostic: bounded(u.Summary), Reasons: u.Reasons, TraceID: traceID,
		}
		if len(u.Reasons) > 0 {
			a.Code = u.Reasons[0].Code
		}
		r.in(recordKey{context: fleet.ReplicaClaim(u.Service, u.Partition, nil, nil).Context}, 0, 8+len(u.Reasons)).Add(a)
	}
}
