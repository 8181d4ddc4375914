package worker

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/billet-sched/billet/internal/wire"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// mustHold reports whether a query waits for something that has not happened.
func (qs *queries) mustHold(q *query) bool {
	switch {
	case q.op == wire.OpStatus && q.Wait:
		return qs.state.TaskState(q.Task) == api.Pending
	case q.op == wire.OpOutcome:
		return qs.state.Deciding(q.Of)
	case q.op == wire.OpContext && q.Wait:
		return qs.state.ContextOpen(q.Context)
	case q.op == wire.OpWait && len(q.Tasks) > 0:
		if !q.checked && slices.ContainsFunc(q.Tasks, func(id string) bool { return qs.state.TaskState(id) == "" }) {
			return false
		}
		q.checked = true
		return !qs.state.TaskState(q.Tasks[0]).Final()
	}
	return false
}

// fromState answers a query, or returns nil having passed it on.
func (qs *queries) fromState(q *query) *wire.Answer {
	switch q.op {
	case wire.OpPing:
		return &wire.Answer{}
	case wire.OpOutcome:
		if qs.mustHold(q) {
			return failure(wire.Behind, "the worker is still carrying out that request")
		}
		rejections, known := qs.state.Rejections(q.Of)
		if !known {
			return failure(wire.NotFound, "the outcome of that message is no longer kept: look for it in the events stream")
		}
		return &wire.Answer{Rejections: rejections}
	case wire.OpStatus:
		if status, ok := qs.state.Task(q.Task); ok {
			return &wire.Answer{Tasks: []api.TaskStatus{status}}
		}
		return qs.noTask(q.Task)
	case wire.OpWhy:
		if why, ok := qs.state.Why(q.Task); ok {
			return &wire.Answer{Why: &why}
		}
		return qs.noTask(q.Task)
	case wire.OpWait:
		return qs.finalPrefix(q)
	case wire.OpKnown:
		return qs.known(q)
	case wire.OpTasks:
		return qs.tasks(q)
	case wire.OpHosts:
		return qs.hosts(q)
	case wire.OpServices:
		return qs.services(q)
	case wire.OpReplicas:
		return qs.replicas(q)
	case wire.OpDrain:
		if status, ok := qs.state.Drain(q.Host); ok {
			return &wire.Answer{Drain: &status}
		}
		return failure(wire.NotFound, "pool %s has no host %q", qs.Pool, q.Host)
	case wire.OpRebalance:
		return qs.rebalance(q)
	case wire.OpRecords:
		return qs.records(q)
	case wire.OpQueues:
		return qs.queues(q)
	case wire.OpContext:
		return qs.context(q)
	case wire.OpSettings:
		return &wire.Answer{Settings: new(qs.state.Settings())}
	case wire.OpOutput:
		return qs.output(q)
	case wire.OpEvents:
		return qs.later(q, func(ctx context.Context) *wire.Answer { return qs.read(ctx, q, bus.Events, &qs.events) })
	case wire.OpActivity:
		return qs.later(q, func(ctx context.Context) *wire.Answer { return qs.read(ctx, q, bus.Activity, &qs.activity) })
	}
	return failure(wire.BadQuery, "this worker knows no query %q", q.op)
}

func (qs *queries) noTask(id string) *wire.Answer {
	return failure(wire.NotFound, "pool %s has no task %q", qs.Pool, id)
}

func (qs *queries) finalPrefix(q *query) *wire.Answer {
	for _, id := range q.Tasks {
		if qs.state.TaskState(id) == "" {
			return qs.noTask(id)
		}
	}
	answer, page := &wire.Answer{}, qs.newPage()
	for _, id := range q.Tasks {
		if !qs.state.TaskState(id).Final() {
			break
		}
		status, _ := qs.state.Task(id)
		if !page.fits(status) {
			break
		}
		answer.Tasks = append(answer.Tasks, status)
	}
	return answer
}

func (qs *queries) known(q *query) *wire.Answer {
	answer, page := &wire.Answer{}, qs.newPage()
	for _, id := range q.Tasks {
		if status, ok := qs.state.Task(id); ok {
			if !page.fits(status) {
				break
			}
			answer.Tasks = append(answer.Tasks, status)
		}
		answer.Next++
	}
	return answer
}

func (qs *queries) tasks(q *query) *wire.Answer {
	after, err := strconv.ParseUint(cmp.Or(q.Page, "0"), 10, 63)
	if err != nil {
		return failure(wire.BadQuery, "%q is not a page of tasks", q.Page)
	}
	answer, page := &wire.Answer{}, qs.newPage()
	for position, status := range qs.state.Tasks(after, *cmp.Or(q.Filter, new(wire.TaskFilter))) {
		if !page.fits(status) {
			answer.Page = strconv.FormatUint(after, 10)
			break
		}
		answer.Tasks, after = append(answer.Tasks, status), position
	}
	return answer
}

func (qs *queries) hosts(q *query) *wire.Answer {
	hosts, more := fill(qs.newPage(), qs.state.Hosts(q.Page))
	answer := &wire.Answer{Hosts: hosts}
	if more {
		answer.Page = hosts[len(hosts)-1].ID
	}
	return answer
}

// maxEntries is how many tasks of a tally a queue's status names. Its count stays whole.
const maxEntries = 100

func (qs *queries) queues(q *query) *wire.Answer {
	from, err := strconv.ParseUint(cmp.Or(q.Page, "0"), 10, 31)
	if err != nil {
		return failure(wire.BadQuery, "%q is not a page of queues", q.Page)
	}
	all := qs.state.Queues()
	for i := range all {
		for _, tally := range []*activity.Tally{&all[i].LastPass.Allocations, &all[i].LastPass.Reservations} {
			tally.Entries = tally.Entries[:min(len(tally.Entries), maxEntries)]
		}
	}
	queues, next := pageFrom(qs.newPage(), all, int(from))
	return &wire.Answer{Queues: queues, Page: next}
}

func (qs *queries) context(q *query) *wire.Answer {
	if qs.mustHold(q) {
		return &wire.Answer{}
	}
	if status, ok := qs.state.Context(q.Context); ok {
		return &wire.Answer{Context: &status}
	}
	return failure(wire.NotFound, "pool %s has no context %q", qs.Pool, q.Context)
}
