package dashboard

import (
	"path"
	"strings"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	queuesPerPage = 100
	// guaranteeAt is where the guarantee is on every bar, so that queues compare at a glance.
	guaranteeAt = 0.5
)

type queuesView struct {
	Queues []queue
	// Plain means that the pool has only the queue that it began with.
	Plain    bool
	PoolFlag string
	Pager    pager
}

type queue struct{ activity.QueueStatus }

func queueList(v *request) (any, error) {
	all, err := v.queues()
	if err != nil {
		return nil, err
	}
	page := &queuesView{Plain: len(all) == 1 && all[0].Path == api.DefaultQueue, PoolFlag: v.PoolFlag()}
	all, page.Pager, err = paginate(v, all, queuesPerPage)
	for _, q := range all {
		page.Queues = append(page.Queues, queue{q})
	}
	return page, err
}

func (q queue) Name() string { return path.Base(q.Path) }

// Parent ends in a slash, or is "".
func (q queue) Parent() string { return strings.TrimSuffix(q.Path, q.Name()) }

// Depth stops where the style sheet stops indenting.
func (q queue) Depth() int { return min(strings.Count(q.Path, "/"), 3) }

// Condition is the CSS class for how the queue is doing, and ConditionText its label.
func (q queue) Condition() string {
	switch {
	case q.Active.Tasks+q.Reserved.Tasks+q.Waiting.Tasks == 0:
		return "idle"
	case q.Share == nil || *q.Share > 1:
		return "borrowing"
	case *q.Share < 1 && q.Waiting.Tasks > 0:
		return "short"
	}
	return "within"
}

func (q queue) ConditionText() string {
	switch condition := q.Condition(); condition {
	case "short":
		return "waits under its guarantee"
	case "within":
		return "within its guarantee"
	default:
		return condition
	}
}

// gauge is one resource of a queue. Its fractions are of the bar's length, each from the start.
type gauge struct {
	Name                                    string
	Used, Reserved, Waiting, Guarantee, Max api.Quantity
	Limited                                 bool
	scale                                   float64
}

func (g gauge) at(q api.Quantity) float64 { return float64(q) / g.scale }

func (g gauge) DueEnd() float64      { return g.at(min(g.Used, g.Guarantee)) }
func (g gauge) UsedEnd() float64     { return g.at(g.Used) }
func (g gauge) ReservedEnd() float64 { return g.UsedEnd() + g.at(g.Reserved) }
func (g gauge) WaitingEnd() float64  { return g.ReservedEnd() + g.at(g.Waiting) }
func (g gauge) GuaranteeAt() float64 { return g.at(g.Guarantee) }
func (g gauge) MaxAt() float64       { return g.at(g.Max) }

// Gauges has the resources that the queue's tasks ask for or, without any, those that it is guaranteed.
func (q queue) Gauges() (gauges []gauge) {
	asked := map[string]float64{}
	for _, usage := range []activity.Usage{q.Active, q.Reserved, q.Waiting} {
		for name, n := range usage.Resources {
			asked[name] += float64(n)
		}
	}
	names := resourceNames(asked)
	if len(names) == 0 {
		names = resourceNames(q.Guarantee)
	}
	for _, name := range first(names, maxMeters) {
		g := gauge{
			Name:      name,
			Used:      q.Active.Resources[name],
			Reserved:  q.Reserved.Resources[name],
			Waiting:   q.Waiting.Resources[name],
			Guarantee: q.Guarantee[name],
		}
		g.Max, g.Limited = q.Max[name]
		g.scale = float64(g.Guarantee) / guaranteeAt
		if g.scale == 0 {
			g.scale = asked[name]
		}
		gauges = append(gauges, g)
	}
	return gauges
}
