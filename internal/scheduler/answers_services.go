package scheduler

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

func (qs *queries) noService(name string) *protocol.Answer {
	return failure(protocol.NotFound, "pool %s has no service %q", qs.Pool, name)
}

func (qs *queries) services(q *query) *protocol.Answer {
	if q.Service != "" {
		if status, ok := qs.state.Service(q.Service); ok {
			return &protocol.Answer{Services: []api.ServiceStatus{status}}
		}
		return qs.noService(q.Service)
	}
	services, more := fill(qs.newPage(), qs.state.Services(q.Page))
	answer := &protocol.Answer{Services: services}
	if more {
		answer.Page = services[len(services)-1].Name
	}
	return answer
}

// replicas never splits a partition, so that each is shown as it was at one moment.
func (qs *queries) replicas(q *query) *protocol.Answer {
	from, err := strconv.ParseUint(cmp.Or(q.Page, "0"), 10, 31)
	if err != nil {
		return failure(protocol.BadQuery, "%q is not a page of replicas", q.Page)
	}
	if from == 0 {
		if _, ok := qs.state.Service(q.Service); !ok {
			return qs.noService(q.Service)
		}
	}
	answer, page := &protocol.Answer{}, qs.newPage()
	for partition, list := range qs.state.Replicas(q.Service, int(from)) {
		if !page.fits(list) {
			answer.Page = strconv.Itoa(partition)
			break
		}
		answer.Replicas = append(answer.Replicas, list...)
	}
	return answer
}

// preview is a dry run. Its answer may be read once done is closed.
type preview struct {
	name   string
	done   chan struct{}
	answer *protocol.Answer
}

func (p *preview) running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// rebalance works out one dry run at a time. Whoever asks meanwhile is told to ask again.
func (qs *queries) rebalance(q *query) *protocol.Answer {
	if q.Preview == "" {
		report, err := qs.state.Rebalance()
		if err != nil {
			return noPlan(err)
		}
		return qs.fitted(report)
	}
	p := qs.preview
	if p == nil || p.name != q.Preview && !p.running() {
		p = &preview{name: q.Preview, done: make(chan struct{})}
		job := qs.state.Preview()
		select {
		case qs.errands <- func(ctx context.Context) {
			defer close(p.done)
			if result, err := job.Solve(ctx); err != nil {
				p.answer = noPlan(err)
			} else {
				p.answer = qs.fitted(job.Report(result))
			}
		}:
			qs.preview = p
		default:
			return &protocol.Answer{}
		}
	}
	return qs.later(q, func(ctx context.Context) *protocol.Answer {
		select {
		case <-p.done:
			if p.name == q.Preview {
				return p.answer
			}
		case <-time.After(time.Until(q.deadline)):
		case <-ctx.Done():
		}
		return &protocol.Answer{}
	})
}

func noPlan(err error) *protocol.Answer {
	return failure(protocol.Unavailable, "no plan could be made: %v", err)
}

// fitted cuts a report's shortfalls, whose reasons may be long, to what fits a message.
func (qs *queries) fitted(report activity.Rebalance) *protocol.Answer {
	fitting, _ := fill(qs.newPage(), slices.Values(report.Unplaced))
	report.Unplaced = report.Unplaced[:len(fitting)]
	return &protocol.Answer{Rebalance: &report}
}
