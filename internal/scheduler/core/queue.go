package core

import (
	"cmp"
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/pkg/api"
)

// queue is a node of the tree. The root stands for the pool, and has no name.
type queue struct {
	spec   *api.Queue
	path   string
	parent *queue
	// children are in the order in which they are served, as of the last call of leaves.
	children []*queue

	// These follow the size of the pool. ceiling is the most that the queue can use,
	// and max only what it limits itself to.
	guarantee              fleet.Amounts
	ceiling, max, ownerMax api.Resources

	// used counts reservations too.
	used fleet.Amounts
	// share is used over guarantee, or without a guarantee over the pool.
	share float64
	// stalled lists the leaves that wait for room under this queue's maximum.
	stalled []*queue

	// The rest is a leaf's.
	ready   lineHeap
	backlog *placement.Backlog[*line]
	// gangBacklog is the same for classes of gangs.
	gangBacklog *placement.Backlog[*gangClass]
	// While its most urgent ready line is stalledOn, the leaf has no turn.
	stalledOn *line
	stalledBy overrun
	owners    map[string]*tenant
}

// tenant is one owner in a leaf.
type tenant struct {
	used  fleet.Amounts
	tasks int
	// held has the lines that the owner's limit keeps waiting.
	held rangetree.Tree[*line]
	// starved, unless nil, is a line that has long waited for room under the limit. Lines behind
	// it leave that room alone. It is the writer's own.
	starved *line
}

// sharing is the tree of queues.
type sharing struct {
	root   *queue
	queues map[string]*queue
	// total is the capacity of the hosts in service, and resized says that it has changed.
	total   fleet.Amounts
	resized bool
	// order has the leaves as they are served, unless it is stale.
	order []*queue
	stale bool
	gangs parkedGangs
}

var onlyQueue = []api.Queue{{Name: api.DefaultQueue}}

func plant(specs []api.Queue, index *placement.Index) (root *queue, byPath map[string]*queue) {
	if len(specs) == 0 {
		specs = onlyQueue
	}
	byPath = map[string]*queue{}
	var grow func(q *queue) *queue
	grow = func(q *queue) *queue {
		for i := range q.spec.Queues {
			child := &queue{spec: &q.spec.Queues[i], path: q.spec.Queues[i].Name, parent: q}
			if q.parent != nil {
				child.path = q.path + "/" + child.path
			}
			q.children, byPath[child.path] = append(q.children, grow(child)), child
		}
		if q.leaf() {
			q.backlog, q.owners = placement.NewBacklog[*line](index), map[string]*tenant{}
			q.gangBacklog = placement.NewBacklog[*gangClass](index)
		}
		return q
	}
	return grow(&queue{spec: &api.Queue{Queues: specs}}), byPath
}

func (s *State) replant() {
	s.root, s.queues = plant(s.settings.Queues, s.index)
	s.resized, s.stale, s.gangs = true, true, newParkedGangs()
}

func (q *queue) leaf() bool { return len(q.children) == 0 }

func (q *queue) guaranteed() bool { return !q.guarantee.IsZero() }

// count keeps the pool's total in step with a host.
func (s *State) count(h *host) {
	var capacity fleet.Amounts
	if spec := h.Spec(); !h.Lost && !h.Draining && h.Off == "" && !spec.Disabled && len(spec.Serves) == 0 {
		capacity = h.Capacity()
	}
	if !capacity.Equal(h.counted) {
		s.total, h.counted, s.resized = s.total.Minus(h.counted).Plus(capacity), capacity, true
	}
}

// resize works out guarantees and limits after the pool has grown or shrunk, and
// gives the lines that limits held another try.
func (s *State) resize() {
	if !s.resized {
		return
	}
	s.resized, s.stale = false, true
	s.root.guarantee, s.root.ceiling = s.total, s.total.Resources()
	s.divide(s.root, s.root.spec)
	s.wakeSet(s.oversized)
}

func (s *State) divide(parent *queue, ownerLimits *api.Queue) {
	equal := !slices.ContainsFunc(parent.children, func(q *queue) bool { return q.spec.Percent > 0 || len(q.spec.Guarantee) > 0 })
	for _, q := range parent.children {
		percent := q.spec.Percent
		if equal {
			percent = 100 / float64(len(parent.children))
		}
		guarantee := maps.Clone(q.spec.Guarantee)
		if percent > 0 {
			guarantee = part(parent.guarantee.Resources(), percent, 1)
		}
		q.max, q.ceiling = limit(parent.ceiling, q.spec.MaxPercent, q.spec.Max), maps.Clone(parent.ceiling)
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
		q.ownerMax = limit(q.ceiling, limits.OwnerMaxPercent, limits.OwnerMax)
		q.share, q.stalled, q.stalledOn = s.shareOf(q, q.used), nil, nil
		for owner := range q.owners {
			s.readmit(q, owner)
		}
		s.divide(q, limits)
	}
}

// part returns a percentage of each amount, and at least least of it.
func part(whole api.Resources, percent float64, least api.Quantity) api.Resources {
	out := api.Resources{}
	for name, q := range whole {
		// The small excess keeps 29% of 100 from being rounded down to 28.
		out[name] = max(least, api.Quantity(float64(q)*percent/(100-1e-11)))
	}
	return out
}

// limit returns the tighter of a percentage and amounts, where either is set.
func limit(whole api.Resources, percent float64, amounts api.Resources) api.Resources {
	if percent == 0 {
		return amounts
	}
	out := part(whole, percent, 0)
	for name, q := range amounts {
		if byPercent, both := out[name]; !both || q < byPercent {
			out[name] = q
		}
	}
	return out
}

func (s *State) shareOf(q *queue, used fleet.Amounts) (share float64) {
	of := q.guarantee
	if !q.guaranteed() {
		of = s.total
	}
	for name, amount := range of.All() {
		share = max(share, float64(used.Of(name))/float64(amount))
	}
	return share
}

// charge counts a task's request against its queues and its owner.
func (s *State) charge(t *task, need fleet.Amounts) {
	owner := t.queue.tenant(t.owner)
	owner.used, owner.tasks = owner.used.Plus(need), owner.tasks+1
	for q := t.queue; q.parent != nil; q = q.parent {
		q.used = q.used.Plus(need)
		q.share = s.shareOf(q, q.used)
	}
	s.stale = true
}

func (s *State) refund(t *task, need fleet.Amounts) {
	owner := t.queue.tenant(t.owner)
	owner.used, owner.tasks = owner.used.Minus(need), owner.tasks-1
	if s.readmit(t.queue, t.owner); owner.tasks == 0 && owner.held.Empty() {
		delete(t.queue.owners, t.owner)
	}
	for q := t.queue; q.parent != nil; q = q.parent {
		q.used = q.used.Minus(need)
		q.share = s.shareOf(q, q.used)
		q.unstall()
	}
	s.stale = true
}

func (q *queue) unstall() {
	for _, leaf := range q.stalled {
		leaf.stalledOn = nil
	}
	q.stalled = nil
}

func (q *queue) tenant(owner string) *tenant {
	if q.owners[owner] == nil {
		q.owners[owner] = new(tenant)
	}
	return q.owners[owner]
}

// leaves returns the leaves in the order in which they are served.
func (s *State) leaves() []*queue {
	if s.resize(); s.stale {
		s.order, s.stale = s.root.appendLeaves(s.order[:0]), false
	}
	return s.order
}

func (q *queue) appendLeaves(list []*queue) []*queue {
	if q.leaf() {
		return append(list, q)
	}
	// Few have changed since the last time, which is what insertion is quick at.
	for i := 1; i < len(q.children); i++ {
		for j := i; j > 0 && q.children[j].compare(q.children[j-1]) < 0; j-- {
			q.children[j], q.children[j-1] = q.children[j-1], q.children[j]
		}
	}
	for _, child := range q.children {
		list = child.appendLeaves(list)
	}
	return list
}

// side is 0 under the guarantee, 1 at or over it, and 2 without one.
func (q *queue) side() int {
	if !q.guaranteed() {
		return 2
	}
	return oneIf(q.share >= 1)
}

func (q *queue) compare(o *queue) int {
	if order := cmp.Or(q.side()-o.side(), o.spec.Priority-q.spec.Priority, cmp.Compare(q.share, o.share)); order != 0 {
		return order
	}
	a, b := q.guarantee, o.guarantee
	return cmp.Or(cmp.Compare(b.GPU, a.GPU), cmp.Compare(b.CPU, a.CPU), cmp.Compare(b.Memory, a.Memory), cmp.Compare(q.path, o.path))
}
