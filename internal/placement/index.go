package placement

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/internal/placement/constraint"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/pack"
	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/internal/placement/topology"
	"github.com/billet-sched/billet/pkg/api"
)

// Index holds a pool's hosts so that a placement looks at few of them. It is not safe for concurrent use.
type Index struct {
	settings api.Settings
	policies *topology.Policies

	entries map[*fleet.Host]*entry
	hosts   []*fleet.Host
	sorted  bool
	// placements counts the calls to Take.
	placements int64

	// A host that takes work is in open, or else in the tree of the context that holds it.
	open hostTree
	held map[string]*hostTree
	// queued lists the open hosts that have changed since the last search. Until the next
	// they stay out of the tree, so an index that only follows a ledger never sorts them.
	queued []*entry

	byAttribute map[constraint.Attribute]map[*entry]struct{}
	// lookups has one for each constraint seen, by key, and withClass those that have a class.
	lookups   map[string]*lookup
	withClass []*lookup
	allHosts  lookup

	// topology and packer are nil until a planner needs them.
	topology *topology.Tree
	packer   *pack.Planner
	mix      pack.Mix
}

type hostTree = rangetree.Tree[*fleet.Host]

// entry is what the index knows of a host, as of its last update.
type entry struct {
	node       rangetree.Node[*fleet.Host]
	spec       *api.Host
	attributes []constraint.Attribute
	// If the host takes work, node is in the tree for heldBy, unless it is queued.
	takesWork, queued bool
	heldBy            string
	// lastPlaced is the number of the last placement here.
	lastPlaced int64
	owners     topology.OwnerCounts
	// member is valid while the index has a topology.
	member *topology.Member
}

func (e *entry) host() *fleet.Host { return e.node.Item }

// NewIndex returns an index without hosts, under the default settings.
func NewIndex() *Index {
	x := &Index{
		entries:     map[*fleet.Host]*entry{},
		held:        map[string]*hostTree{},
		byAttribute: map[constraint.Attribute]map[*entry]struct{}{},
		lookups:     map[string]*lookup{},
		allHosts:    lookup{rarest: constraint.Clause{{Kind: constraint.Any}}, class: rangetree.AnyClass},
	}
	x.Configure(api.Settings{})
	return x
}

// Configure replaces the settings. Demands made before must be made again.
func (x *Index) Configure(settings api.Settings) {
	x.settings = settings.WithDefaults()
	x.policies = topology.NewPolicies(x.settings)
	x.topology = nil
	for _, h := range x.Hosts() {
		x.entries[h].spec = nil
		x.Update(h)
	}
}

// Hosts returns the hosts in order of id. The slice must not be changed.
func (x *Index) Hosts() []*fleet.Host {
	if !x.sorted {
		slices.SortFunc(x.hosts, func(a, b *fleet.Host) int { return cmp.Compare(a.ID(), b.ID()) })
		x.sorted = true
	}
	return x.hosts
}

// Holds reports whether a context of that name holds a host that takes work.
func (x *Index) Holds(context string) bool { return x.held[context] != nil }

// Update adds a host, or takes note of any change to it. Ids must be unique.
func (x *Index) Update(h *fleet.Host) {
	e := x.entries[h]
	if e == nil {
		e = &entry{node: rangetree.Node[*fleet.Host]{Item: h}}
		x.entries[h] = e
		x.hosts = append(x.hosts, h)
		x.sorted = false
	}
	x.update(e)
}

func (x *Index) update(e *entry) {
	h := e.host()
	x.removeFromTree(e)
	if e.spec != h.Spec() {
		x.updateDescription(e)
	}
	if h.TakesWork() {
		x.addToTree(e)
	}
	if x.topology != nil {
		x.topology.Update(e.member, e.state())
	}
	if x.packer != nil {
		x.packer.Update(h, e.takesWork)
	}
}

func (x *Index) updateDescription(e *entry) {
	h := e.host()
	if x.topology != nil && e.spec != nil {
		x.topology.Remove(e.member)
	}
	e.spec = h.Spec()
	x.policies.Of(fleet.LocationOf(e.spec)).Apply(h)
	x.indexAttributes(e)
	if x.topology != nil {
		e.member = x.topology.Add(h, &e.owners)
	}
}

// Remove takes out a host that holds nothing.
func (x *Index) Remove(h *fleet.Host) {
	e := x.entries[h]
	x.removeFromTree(e)
	x.unindexAttributes(e)
	if x.topology != nil {
		x.topology.Remove(e.member)
	}
	x.packer = nil
	x.queued = slices.DeleteFunc(x.queued, func(other *entry) bool { return other == e })
	x.hosts = slices.DeleteFunc(x.hosts, func(other *fleet.Host) bool { return other == h })
	delete(x.entries, h)
}

// Take records a placement on h.
func (x *Index) Take(h *fleet.Host, c fleet.Claim) {
	h.Take(c)
	x.placements++
	e := x.entries[h]
	e.lastPlaced = x.placements
	x.countTasks(e, c.Owner, topology.TaskCount{Active: 1, Known: 1})
	x.update(e)
}

// Release undoes Take. The owner's task still counts as having been on h, until Forget.
func (x *Index) Release(h *fleet.Host, task string) {
	e := x.entries[h]
	x.countTasks(e, h.Claim(task).Owner, topology.TaskCount{Active: -1})
	h.Release(task)
	x.update(e)
}

// Remember counts a released task of an owner's as having been on h.
func (x *Index) Remember(h *fleet.Host, owner string) {
	x.countTasks(x.entries[h], owner, topology.TaskCount{Known: 1})
}

// Forget stops counting one of an owner's released tasks on h.
func (x *Index) Forget(h *fleet.Host, owner string) {
	x.countTasks(x.entries[h], owner, topology.TaskCount{Known: -1})
}

func (x *Index) countTasks(e *entry, owner string, n topology.TaskCount) {
	if owner == "" {
		return
	}
	e.owners.Add(owner, n)
	if x.topology != nil {
		e.member.CountTasks(owner, n)
	}
}

// dryRun calls try, which may place tasks one after another through take, and then undoes that.
func (x *Index) dryRun(try func(take func(*Demand, Choice))) {
	placements := x.placements
	if packer := x.packer; packer != nil {
		defer packer.Rollback(packer.Checkpoint())
	}
	var undo []func()
	try(func(d *Demand, c Choice) {
		e := x.entries[c.Host]
		lastPlaced, hold := e.lastPlaced, c.Host.Hold()
		claim := d.claimOn(c.GPUs)
		x.Take(c.Host, claim)
		undo = append(undo, func() {
			e.lastPlaced = lastPlaced
			c.Host.SetHold(hold)
			x.Release(c.Host, claim.Task)
			x.Forget(c.Host, claim.Owner)
		})
	})
	for _, step := range slices.Backward(undo) {
		step()
	}
	x.placements = placements
}

// addToTree ranks a host for least-tasks.
func (x *Index) addToTree(e *entry) {
	h := e.host()
	e.node.Point = h.Room()
	e.node.Rank = rangetree.Rank{Major: int64(h.Tasks()), Minor: e.lastPlaced, Name: h.ID()}
	e.takesWork = true
	e.heldBy = h.Hold().Context
	if e.heldBy != "" {
		insertInto(x.held, e.heldBy, &e.node)
	} else if !e.queued {
		e.queued = true
		x.queued = append(x.queued, e)
	}
}

func (x *Index) removeFromTree(e *entry) {
	if !e.takesWork {
		return
	}
	e.takesWork = false
	if e.heldBy != "" {
		removeFrom(x.held, e.heldBy, &e.node)
	} else if !e.queued {
		x.open.Remove(&e.node)
	}
}

// openHosts returns their tree, up to date.
func (x *Index) openHosts() *hostTree {
	for _, e := range x.queued {
		e.queued = false
		if e.takesWork && e.heldBy == "" {
			x.open.Insert(&e.node)
		}
	}
	x.queued = x.queued[:0]
	return &x.open
}

// insertInto and removeFrom keep a map of trees, none of which is empty.
func insertInto[T any](trees map[string]*rangetree.Tree[T], key string, n *rangetree.Node[T]) {
	if trees[key] == nil {
		trees[key] = new(rangetree.Tree[T])
	}
	trees[key].Insert(n)
}

func removeFrom[T any](trees map[string]*rangetree.Tree[T], key string, n *rangetree.Node[T]) {
	tree := trees[key]
	tree.Remove(n)
	if tree.Empty() {
		delete(trees, key)
	}
}
