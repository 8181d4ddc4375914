package queue

import (
	"fmt"
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Refresh works out guarantees and limits, if the pool has grown or shrunk since the last time.
func (x *Tree) Refresh() {
	if !x.resized {
		return
	}
	x.resized = false
	root := x.Root()
	root.guarantee = x.capacity
	root.ceiling = x.capacity.Resources()
	x.divide(root, root.spec)
	x.observer.QueuesResized()
}

// divide shares a queue's guarantee and ceiling among its children. ownerLimits is the nearest spec that limits owners.
func (x *Tree) divide(parent *Queue, ownerLimits *api.Queue) {
	equal := !slices.ContainsFunc(parent.children, func(q *Queue) bool { return q.spec.Percent > 0 || len(q.spec.Guarantee) > 0 })
	for _, q := range parent.children {
		percent := q.spec.Percent
		if equal {
			percent = 100 / float64(len(parent.children))
		}
		guarantee := maps.Clone(q.spec.Guarantee)
		if percent > 0 {
			guarantee = percentOf(parent.guarantee.Resources(), percent, 1)
		}
		q.max = tighter(parent.ceiling, q.spec.MaxPercent, q.spec.Max)
		q.ceiling = maps.Clone(parent.ceiling)
		for name, most := range q.max {
			q.ceiling[name] = min(q.ceiling[name], most)
			// A percentage can outgrow an amount, and the children would be promised what they may not use.
			if guarantee[name] > most {
				guarantee[name] = most
			}
		}
		q.guarantee = fleet.AmountsOf(guarantee)
		limits := ownerLimits
		if q.spec.OwnerMaxPercent > 0 || len(q.spec.OwnerMax) > 0 {
			limits = q.spec
		}
		q.ownerMax = tighter(q.ceiling, limits.OwnerMaxPercent, limits.OwnerMax)
		x.setUsed(q, q.used)
		x.divide(q, limits)
	}
}

// percentOf returns a percentage of each amount, and at least least of it.
func percentOf(whole api.Resources, percent float64, least api.Quantity) api.Resources {
	out := api.Resources{}
	for name, q := range whole {
		// The small excess keeps 29% of 100 from being rounded down to 28.
		out[name] = max(least, api.Quantity(float64(q)*percent/(100-1e-11)))
	}
	return out
}

// tighter returns the lesser of a percentage and amounts, where either is set.
func tighter(whole api.Resources, percent float64, amounts api.Resources) api.Resources {
	if percent == 0 {
		return amounts
	}
	out := percentOf(whole, percent, 0)
	for name, q := range amounts {
		if byPercent, both := out[name]; !both || q < byPercent {
			out[name] = q
		}
	}
	return out
}

// Overrun is a limit that a request would pass. The zero value is none.
type Overrun struct {
	Code     activity.Code
	Queue    *Queue
	Resource string
	// Owner is set if the limit is an owner's.
	Owner string
}

// Discount is what a check of limits leaves out of the use of the owner, and of the leaf and the queues above it.
type Discount struct{ Owner, Queue fleet.Amounts }

// exceeded returns the first resource in which need does not fit beside used. Reaching a limit is allowed.
func exceeded(limit api.Resources, used, need fleet.Amounts) string {
	for name, q := range need.All() {
		if most, limited := limit[name]; limited && used.Of(name)+q > most {
			return name
		}
	}
	return ""
}

// Overrun holds a request against its owner's limit, and the maximum of the leaf
// and of every ancestor. A limit that no waiting cures comes first.
func (q *Queue) Overrun(owner string, need fleet.Amounts, without Discount) Overrun {
	var found Overrun
	if len(q.ownerMax) > 0 {
		if name := exceeded(q.ownerMax, fleet.Amounts{}, need); name != "" {
			return Overrun{Code: activity.BeyondLimit, Queue: q, Resource: name, Owner: owner}
		}
		found = q.OwnerOverrun(owner, fleet.Amounts{}.Minus(without.Owner), need)
	}
	for ; q != nil; q = q.parent {
		if len(q.max) == 0 {
			continue
		}
		if name := exceeded(q.max, fleet.Amounts{}, need); name != "" {
			return Overrun{Code: activity.BeyondLimit, Queue: q, Resource: name}
		}
		if name := exceeded(q.max, q.used.Minus(without.Queue), need); name != "" && found.Code == "" {
			found = Overrun{Code: activity.QueueMax, Queue: q, Resource: name}
		}
	}
	return found
}

// OwnerOverrun holds a request against its owner's limit alone, with extra added to what the owner uses.
func (q *Queue) OwnerOverrun(owner string, extra, need fleet.Amounts) Overrun {
	if name := exceeded(q.ownerMax, q.Owner(owner).Used.Plus(extra), need); name != "" {
		return Overrun{Code: activity.OwnerLimit, Queue: q, Resource: name, Owner: owner}
	}
	return Overrun{}
}

// Reason puts the overrun of a request into words.
func (o Overrun) Reason(need fleet.Amounts) activity.Reason {
	who := "queue " + o.Queue.path
	used := o.Queue.used
	most := o.Queue.max[o.Resource]
	if o.Owner != "" {
		who = o.Owner + " in " + who
		used = o.Queue.Owner(o.Owner).Used
		most = o.Queue.ownerMax[o.Resource]
	}
	has := fmt.Sprintf("has %s of the %s that it may use", used.Of(o.Resource).Text(o.Resource), most.Text(o.Resource))
	if o.Code == activity.BeyondLimit {
		has = "may never use more than " + most.Text(o.Resource)
	}
	return activity.Reason{
		Code: o.Code, Subject: o.Resource, Hosts: []string{},
		Detail: fmt.Sprintf("asks for %s %s; %s %s", o.Resource, need.Of(o.Resource).Text(o.Resource), who, has),
	}
}
