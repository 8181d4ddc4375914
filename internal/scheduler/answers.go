package scheduler

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// mustHold reports whether a query waits for something that has not happened.
func (qs *queries) mustHold(q *query) bool {
	switch {
	case q.op == protocol.OpStatus && q.Wait:
		return qs.state.TaskState(q.Task) == api.Pending
	case q.op == protocol.OpOutcome:
		return qs.state.Deciding(q.Of)
	case q.op == protocol.OpContext && q.Wait:
		return qs.state.ContextOpen(q.Context)
	case q.op == protocol.OpWait && len(q.Tasks) > 0:
		if !q.checked && slices.ContainsFunc(q.Tasks, func(id string) bool { return qs.state.TaskState(id) == "" }) {
			return false
		}
		q.checked = true
		return !qs.state.TaskState(q.Tasks[0]).Final()
	}
	return false
}

// fromState answers a query, or returns nil having passed it on.
func (qs *queries) fromState(q *query) *protocol.Answer {
	switch q.op {
	case protocol.OpPing:
		return &protocol.Answer{}
	case protocol.OpOutcome:
		if qs.mustHold(q) {
			return failure(protocol.Behind, "the worker is still carrying out that request")
		}
		rejections, known := qs.state.Rejections(q.Of)
		if !known {
			return failure(protocol.NotFound, "the outcome of that message is no longer kept: look for it in the events stream")
		}
		return &protocol.Answer{Rejections: rejections}
	case protocol.OpStatus:
		if status, ok := qs.state.Task(q.Task); ok {
			return &protocol.Answer{Tasks: []api.TaskStatus{status}}
		}
		return qs.noTask(q.Task)
	case protocol.OpWhy:
		if why, ok := qs.state.Why(q.Task); ok {
			return &protocol.Answer{Why: &why}
		}
		return qs.noTask(q.Task)
	case protocol.OpWait:
		return qs.finalPrefix(q)
	case protocol.OpKnown:
		return qs.known(q)
	case protocol.OpTasks:
		return qs.tasks(q)
	case protocol.OpHosts:
		return qs.hosts(q)
	case protocol.OpServices:
		return qs.services(q)
	case protocol.OpReplicas:
		return qs.replicas(q)
	case protocol.OpDrain:
		if status, ok := qs.state.Drain(q.Host); ok {
			return &protocol.Answer{Drain: &status}
		}
		return failure(protocol.NotFound, "pool %s has no host %q", qs.Pool, q.Host)
	case protocol.OpRebalance:
		return qs.rebalance(q)
	case protocol.OpRecords:
		return qs.records(q)
	case protocol.OpQueues:
		return qs.queues(q)
	case protocol.OpContext:
		return qs.context(q)
	case protocol.OpSettings:
		return &protocol.Answer{Settings: new(qs.state.Settings())}
	case protocol.OpOutput:
		return qs.output(q)
	case protocol.OpEvents:
		return qs.later(q, func(ctx context.Context) *protocol.Answer { return qs.read(ctx, q, bus.Events, &qs.events) })
	case protocol.OpActivity:
		return qs.later(q, func(ctx context.Context) *protocol.Answer { return qs.read(ctx, q, bus.Activity, &qs.activity) })
	}
	return failure(protocol.BadQuery, "this worker knows no query %q", q.op)
}

func (qs *queries) noTask(id string) *protocol.Answer {
	return failure(protocol.NotFound, "pool %s has no task %q", qs.Pool, id)
}

func (qs *queries) finalPrefix(q *query) *protocol.Answer {
	for _, id := range q.Tasks {
		if qs.state.TaskState(id) == "" {
			return qs.noTask(id)
		}
	}
	answer, page := &protocol.Answer{}, qs.newPage()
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

func (qs *queries) known(q *query) *protocol.Answer {
	answer, page := &protocol.Answer{}, qs.newPage()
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

func (qs *queries) tasks(q *query) *protocol.Answer {
	after, err := strconv.ParseUint(cmp.Or(q.Page, "0"), 10, 63)
	if err != nil {
		return failure(protocol.BadQuery, "%q is not a page of tasks", q.Page)
	}
	answer, page := &protocol.Answer{}, qs.newPage()
	for position, status := range qs.state.Tasks(after, *cmp.Or(q.Filter, new(protocol.TaskFilter))) {
		if !page.fits(status) {
			answer.Page = strconv.FormatUint(after, 10)
			break
		}
		answer.Tasks, after = append(answer.Tasks, status), position
	}
	return answer
}

func (qs *queries) hosts(q *query) *protocol.Answer {
	hosts, more := fill(qs.newPage(), qs.state.Hosts(q.Page))
	answer := &protocol.Answer{Hosts: hosts}
	if more {
		answer.Page = hosts[len(hosts)-1].ID
	}
	return answer
}

// maxEntries is how many tasks of a tally a queue's status names. Its count stays whole.
const maxEntries = 100

func (qs *queries) queues(q *query) *protocol.Answer {
	from, err := strconv.ParseUint(cmp.Or(q.Page, "0"), 10, 31)
	if err != nil {
		return failure(protocol.BadQuery, "%q is not a page of queues", q.Page)
	}
	all := qs.state.Queues()
	for i := range all {
		for _, tally := range []*activity.Tally{&all[i].LastPass.Allocations, &all[i].LastPass.Reservations} {
			tally.Entries = tally.Entries[:min(len(tally.Entries), maxEntries)]
		}
	}
	queues, next := pageFrom(qs.newPage(), all, int(from))
	return &protocol.Answer{Queues: queues, Page: next}
}

func (qs *queries) context(q *query) *protocol.Answer {
	if qs.mustHold(q) {
		return &protocol.Answer{}
	}
	if status, ok := qs.state.Context(q.Context); ok {
		return &protocol.Answer{Context: &status}
	}
	return failure(protocol.NotFound, "pool %s has no context %q", qs.Pool, q.Context)
}
