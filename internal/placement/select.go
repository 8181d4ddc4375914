package placement

import (
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/pack"
	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/internal/placement/topology"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Choice is where a task should go.
type Choice struct {
	Host *fleet.Host
	GPUs []int
	Why  Why
}

// Select chooses a host and devices for d, and reports false if no host fits. It
// changes no host: pass the claim to Take. Under pack, each call advances the sampling of hosts
// and may recompute the prices, so it can change which fitting host a later call prefers.
func (x *Index) Select(d *Demand) (Choice, bool) {
	if usesTopology(d.planner) {
		return x.selectByTopology(d)
	}
	// This search says quickly and exactly whether any host fits, which pack's sample cannot.
	h := x.leastTasks(d)
	if h == nil {
		return Choice{}, false
	}
	if d.planner == api.Pack {
		return x.selectByPacking(d, h), true
	}
	return choiceOf(h, d, Why{Code: activity.FewestTasks, Tasks: h.Tasks()}), true
}

func choiceOf(h *fleet.Host, d *Demand, why Why) Choice {
	return Choice{Host: h, GPUs: h.DevicesFor(d.Need.GPU), Why: why}
}

// leastTasks returns the fitting host with the fewest tasks, or nil. A tie goes to the host that
// has gone longest without a placement, which spreads evenly and can be replayed, and then to the lowest id.
func (x *Index) leastTasks(d *Demand) *fleet.Host {
	var best *rangetree.Node[*fleet.Host]
	fits := func(h *fleet.Host) bool { return Fits(h, d) }
	if l := x.lookupFor(d.where); l.narrow {
		for e := range x.candidates(l) {
			if e.takesWork && (best == nil || e.node.Rank.Compare(&best.Rank) < 0) && fits(e.host()) {
				best = &e.node
			}
		}
	} else {
		room := d.leastRoom(d.needsEmpty())
		x.open.Expect(&room)
		best = x.openHosts().Best(&room, l.class, fits, nil)
		if own := x.held[d.Context]; own != nil && d.Exclusivity != api.Exclusive {
			room[fleet.EmptyAxis] = 0
			best = own.Best(&room, l.class, fits, best)
		}
	}
	if best == nil {
		return nil
	}
	return best.Item
}

// Observe adds a task to the mix that pack plans for. Call it once for each task,
// on arrival, whichever planner it names. The task must not change afterwards.
func (x *Index) Observe(t *api.Task) { x.mix.Add(t) }

func (x *Index) selectByPacking(d *Demand, fallback *fleet.Host) Choice {
	if x.packer == nil {
		x.packer = pack.New(&x.mix)
		for _, h := range x.Hosts() {
			x.packer.Update(h, x.entries[h].takesWork)
		}
	}
	r := pack.Request{
		Need:       d.Need,
		Where:      d.where,
		NeedsEmpty: d.needsEmpty(),
		Fits:       func(h *fleet.Host) bool { return Fits(h, d) },
		Fallback:   fallback,
	}
	if l := x.lookupFor(d.where); l.narrow {
		for e := range x.candidates(l) {
			r.Candidates = append(r.Candidates, e.host())
		}
	}
	h, gpus, reason := x.packer.Select(r)
	return Choice{Host: h, GPUs: gpus, Why: Why{Code: activity.Packed, Pack: reason}}
}

func (x *Index) selectByTopology(d *Demand) (Choice, bool) {
	tree := x.topologyTree()
	if d.thresholds && tree.OverEveryThreshold(topology.CPUMemoryOf(d.Need)) {
		return Choice{}, false
	}
	r := x.topologyRequest(d)
	c, ok := tree.Select(&r)
	if !ok {
		return Choice{}, false
	}
	return choiceOf(c.Host, d, Why{Code: c.Code, Tasks: c.OwnTasks, Cluster: c.Reason}), true
}

// topologyTree builds the topology the first time that it is needed.
func (x *Index) topologyTree() *topology.Tree {
	if x.topology == nil {
		x.topology = topology.New(x.policies)
		for _, h := range x.Hosts() {
			e := x.entries[h]
			e.member = x.topology.Add(h, &e.owners)
			x.topology.Update(e.member, e.state())
		}
	}
	return x.topology
}

func (e *entry) state() topology.HostState {
	return topology.HostState{TakesWork: e.takesWork, Room: e.node.Point, Classes: e.node.Mask, LastPlaced: e.lastPlaced}
}

func (x *Index) clusterOf(h *fleet.Host) *topology.Group {
	x.topologyTree()
	return x.entries[h].member.Cluster()
}

// topologyRequest needs the topology to have been built.
func (x *Index) topologyRequest(d *Demand) topology.Request {
	l := x.lookupFor(d.where)
	// A host that the task's context holds need not be empty.
	empty := d.Exclusivity == api.Exclusive || d.needsEmpty() && !x.Holds(d.Context)
	namesHosts := len(d.avoided)+len(d.failed) > 0
	onlyUsualResources := len(d.Need.Other) == 0 && d.GPUs == nil
	r := topology.Request{
		Planner:        d.planner,
		Owner:          d.Owner,
		Need:           d.Need,
		Where:          d.where,
		Filter:         topologyFilter{d},
		Thresholds:     d.thresholds,
		EntersDisabled: d.entersDisabled,
		Room:           d.leastRoom(empty),
		Class:          l.class,
		RoomDecides:    onlyUsualResources && !namesHosts && d.where.LocationOnly() && d.Exclusivity != api.ContextExclusive,
	}
	if l.narrow {
		r.Candidates = []*topology.Member{}
		for e := range x.candidates(l) {
			r.Candidates = append(r.Candidates, e.member)
		}
	}
	return r
}

// topologyFilter implements topology.Filter.
type topologyFilter struct{ d *Demand }

func (f topologyFilter) Fits(h *fleet.Host) bool { return runHostFilters(h, f.d, stop) }

func (f topologyFilter) FitsAny() bool { return f.d.index.leastTasks(f.d.withoutThresholds()) != nil }

// FitsElsewhere reports whether a host that d has not failed on is in service and could take it if it were empty.
func (x *Index) FitsElsewhere(d *Demand) bool {
	for e := range x.candidates(x.lookupFor(d.where)) {
		if h := e.host(); !h.Lost && runFilters(h, d, refusal.clearsByWaiting) {
			return true
		}
	}
	return false
}
