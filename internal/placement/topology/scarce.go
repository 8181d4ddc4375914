package topology

import (
	"math"
	"math/bits"
	"strings"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/pkg/api"
)

// A task is kept out of clusters where it would fit a host with a scarce tag that it does not ask for.
// Such clusters stay the least loaded, so they head every scan, and searching each would make a
// placement linear in the pool. This file holds two shortcuts, neither of which changes a choice:
//
//   - Each cluster remembers a witness, a roomy host with scarce tags. If the task fits the witness,
//     the cluster's penalty is at least that host's, and the cluster needs no search.
//   - Each zone indexes its clusters by the room of their witnesses, so that a scan can jump
//     to the first cluster that its witness does not rule out. Without that, first-fit takes five times as
//     long on 10,000 hosts with GPUs in every cluster (BenchmarkTopologyPlaceAndRelease).

// scarceSet has a bit for each of the settings' scarce tags.
type scarceSet uint

const allScarce = ^scarceSet(0)

// scarceIn returns the scarce names that are among some tags or resources.
func (t *Tree) scarceIn(hasTag func(string) bool, amounts fleet.Amounts) (set scarceSet) {
	for i, name := range *t.settings.ScarceTags {
		if hasTag(name) || amounts.Of(name) > 0 || amounts.GPU > 0 && strings.EqualFold(name, api.GPU) {
			set |= 1 << i
		}
	}
	return set
}

// declaredCapacity leaves out a detected disk, which makes no host special.
func declaredCapacity(h *fleet.Host) fleet.Amounts {
	capacity := h.Capacity()
	if fleet.HasFeature(h.Spec(), fleet.FeatureDetectedDisk) {
		return capacity.Minus(fleet.AmountsOf(api.Resources{api.Disk: capacity.Of(api.Disk)}))
	}
	return capacity
}

// penalty counts the tags of a set that the task does not ask for.
func (s *scan) penalty(set scarceSet) int { return bits.OnesCount(uint(set &^ s.asked)) }

// penaltyAtLeast reports true only if a cluster's penalty cannot be less. It searches nothing.
func (s *scan) penaltyAtLeast(c *Group, penalty int) bool {
	if s.penalty(c.commonScarce()) >= penalty {
		return true
	}
	return c.witness != nil && s.penalty(c.witness.scarce) >= penalty && s.fits(c.witness)
}

// commonScarce returns the scarce tags shared by all of a cluster's hosts that take work, and allScarce if none does.
func (g *Group) commonScarce() scarceSet {
	common := allScarce
	for i := range g.hostTrees {
		if !g.hostTrees[i].Empty() {
			common &= g.hostTrees[i].scarce
		}
	}
	return common
}

// clusterEntry is a cluster's part in the shortcuts.
type clusterEntry struct {
	witness *Member
	// node is in index, which is nil if no host takes work.
	node  rangetree.Node[*Group]
	index *clusterIndex
	stale bool
	// sortKey sorts as the cluster's location does.
	sortKey string
}

// clusterIndex holds, ranked by load, those of a zone's clusters whose witnesses have the same scarce tags,
// and whose hosts have the same ones in common.
type clusterIndex struct {
	witnessed, common scarceSet
	rangetree.Tree[*Group]
}

// A cluster's point has two parts. The first witnessAxes are the room of its witness, negated, so that
// a search for points above a bound finds the clusters whose witness is too small. The rest is the most
// GPU, CPU and memory that any of its hosts has free, each on its usual axis plus maxRoomOffset.
const (
	witnessAxes   = fleet.MemoryAxis + 1
	maxRoomOffset = witnessAxes - fleet.GPUAxis
)

func (g *Group) hasWitness() bool { return g.witness != nil && g.witness.takesWork && g.witness.open }

func (g *Group) witnessCovers(need *rangetree.Point) bool {
	if !g.hasWitness() {
		return false
	}
	for axis := range witnessAxes {
		if g.witness.node.Point[axis] < need[axis] {
			return false
		}
	}
	return true
}

// offerWitness makes a host that takes work the witness, if it has no less CPU and memory than the present one.
func (g *Group) offerWitness(m *Member) {
	if m.scarce == 0 || !m.open {
		return
	}
	if g.hasWitness() {
		room, old := &m.node.Point, &g.witness.node.Point
		if room[fleet.CPUAxis] < old[fleet.CPUAxis] || room[fleet.MemoryAxis] < old[fleet.MemoryAxis] {
			return
		}
	}
	g.witness = m
}

func (t *Tree) markStale(c *Group) {
	if !c.stale {
		c.stale = true
		t.stale = append(t.stale, c)
	}
}

// reindexClusters brings the cluster indexes up to date.
func (t *Tree) reindexClusters() {
	for _, c := range t.stale {
		c.stale = false
		if c.index != nil {
			c.index.Remove(&c.node)
			c.index = nil
		}
		if common := c.commonScarce(); common != allScarce {
			c.addToIndex(common)
		}
	}
	t.stale = t.stale[:0]
}

func (g *Group) addToIndex(common scarceSet) {
	var witnessed scarceSet
	var p rangetree.Point
	if g.hasWitness() {
		witnessed = g.witness.scarce
		for axis := range witnessAxes {
			p[axis] = -g.witness.node.Point[axis]
		}
	}
	for i := range g.hostTrees {
		if g.hostTrees[i].Empty() {
			continue
		}
		room := g.hostTrees[i].Most()
		for axis := fleet.GPUAxis; axis <= fleet.MemoryAxis; axis++ {
			p[maxRoomOffset+axis] = max(p[maxRoomOffset+axis], room[axis])
		}
	}
	g.node.Item = g
	g.node.Point = p
	g.node.Rank = rangetree.Rank{Major: rankOf(g.load), Name: g.sortKey}
	zone := g.parent.parent
	g.index = zone.clusterIndexFor(witnessed, common)
	g.index.Insert(&g.node)
}

func (g *Group) clusterIndexFor(witnessed, common scarceSet) *clusterIndex {
	for _, index := range g.clusterIndexes {
		if index.witnessed == witnessed && index.common == common {
			return index
		}
	}
	index := &clusterIndex{witnessed: witnessed, common: common}
	g.clusterIndexes = append(g.clusterIndexes, index)
	return index
}

// canUseClusterIndex reports whether the scan goes through whole zones in order of load, for a
// task that fits a witness exactly when the witness has the room.
func (s *scan) canUseClusterIndex() bool {
	pins := s.Where.Pins()
	wholeZones := !s.tree.settings.PodsFirst && pins[fleet.Pod] == "" && pins[fleet.Cluster] == ""
	return s.Planner == api.FirstFit && wholeZones && s.RoomDecides
}

// lowestPenaltyBelow returns what the rest of a scan would: the host of the first cluster with
// the lowest penalty, if that is below limit.
func (s *scan) lowestPenaltyBelow(limit int) (best *Member) {
	s.tree.reindexClusters()
	for _, zone := range s.tree.root.children {
		if !s.Where.Pins().Matches(zone.location, fleet.Zone) {
			continue
		}
		for limit > 0 {
			m, penalty := s.firstBelow(zone, limit)
			if m == nil {
				break
			}
			best, limit = m, penalty
		}
	}
	return best
}

// firstBelow returns the host and the penalty of a zone's first cluster whose penalty is below limit.
func (s *scan) firstBelow(zone *Group, limit int) (host *Member, penalty int) {
	// A search only proposes clusters that rank before the last one accepted, so the last one is the answer.
	accept := func(c *Group) bool {
		if s.overThreshold(c) {
			return false
		}
		m, own, _ := s.evaluate(c)
		if m == nil || own >= limit {
			return false
		}
		host, penalty = m, own
		return true
	}
	// hasRoom asks for a host with the room, and nothing of the witness.
	var hasRoom rangetree.Point
	for axis := range witnessAxes {
		hasRoom[axis] = math.MinInt64
	}
	copy(hasRoom[witnessAxes:], s.Room[fleet.GPUAxis:witnessAxes])

	var first *rangetree.Node[*Group]
	for _, index := range zone.clusterIndexes {
		if s.penalty(index.common) >= limit {
			continue
		}
		if s.penalty(index.witnessed) < limit {
			first = index.Best(&hasRoom, rangetree.AnyClass, accept, first)
			continue
		}
		// These clusters can win only if their witness is too small on some axis.
		for axis := range witnessAxes {
			if s.Room[axis] > 0 {
				smallWitness := hasRoom
				smallWitness[axis] = 1 - s.Room[axis]
				first = index.Best(&smallWitness, rangetree.AnyClass, accept, first)
			}
		}
	}
	return host, penalty
}
