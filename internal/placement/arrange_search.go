package placement

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// MaxSearchSteps bounds one search to some milliseconds. A step is one try of a member on a host.
	MaxSearchSteps = 30_000
	// looksPerStep is how many mere looks at a host count as one step.
	looksPerStep = 8
)

// searchMode says what the hosts are taken to hold beside the gang.
type searchMode int

const (
	freeRoom searchMode = iota
	emptiedHosts
	idlePool
)

// search is a depth-first search for a bin packing. It tries only one of several hosts that are in
// the same state, puts like members on hosts in ascending order, and turns back as soon as the room
// that is left cannot hold the members that are.
type search struct {
	mode    searchMode
	members []*Demand
	groups  []*memberGroup
	bins    []*hostBin
	// headroom is what each cluster's threshold still allows. It is nil if none binds any member.
	headroom map[*group]measures
	// states numbers the states that bins have reached from their first.
	states  map[stateChange]int
	choices []Choice
	looks   int
}

// memberGroup is the members that ask the same.
type memberGroup struct {
	demand  *Demand
	members []int
	// admitted has, for each bin, the code under which they may go there, or "".
	admitted []activity.Code
	// slotsFrom has, for each bin, how many of them fitted on it and those after it when their turn began.
	slotsFrom []int
	// need sums this group and those after it, and least is the least that any member of those asks.
	need, least vector
}

// hostBin is one host's part in a search.
type hostBin struct {
	host *fleet.Host
	// account has the members too. It is the host itself until the first one comes.
	account *fleet.Host
	// cluster is nil where no threshold applies.
	cluster *group
	placed  int
	// state is equal for bins that can stand in for each other.
	state int
}

type stateChange struct {
	from  int
	group *memberGroup
	// deviceFree is what was left of the GPU that the member took.
	deviceFree api.Quantity
}

func newSearch(members []*Demand, mode searchMode) *search {
	s := &search{mode: mode, members: members, groups: groupMembers(members), choices: make([]Choice, len(members))}
	s.states = map[stateChange]int{}
	if slices.ContainsFunc(members, func(d *Demand) bool { return d.bound }) {
		s.headroom = map[*group]measures{}
	}
	var need vector
	least := vector{math.MaxInt64, math.MaxInt64, math.MaxInt64}
	for _, g := range slices.Backward(s.groups) {
		for part, q := range vectorOf(g.demand.Need) {
			need[part] = plus(need[part], min(q, most/api.Quantity(len(g.members)))*api.Quantity(len(g.members)))
			least[part] = min(least[part], q)
		}
		g.need, g.least = need, least
	}
	return s
}

// most caps sums of quantities, so that they cannot overflow.
const most = 1 << 61

func plus(a, b api.Quantity) api.Quantity { return min(a+min(b, most), most) }

func (s *search) spent() bool { return s.looks > MaxSearchSteps*looksPerStep }

// gather chooses the bins. As many hosts as the gang has members are enough for each group,
// since one of those is always untouched. Under thresholds that holds for each cluster.
func (s *search) gather(hosts []*fleet.Host, admit func(*fleet.Host, *Demand) activity.Code) {
	chosen := make([]bool, len(hosts))
	for _, g := range s.groups {
		found := map[*group]int{}
		for i := 0; i < len(hosts) && found[nil] < len(s.members) && !s.spent(); i++ {
			s.looks++
			if admit(hosts[i], g.demand) == "" {
				continue
			}
			cluster := s.clusterOf(hosts[i])
			found[cluster]++
			chosen[i] = chosen[i] || found[cluster] <= len(s.members) || hosts[i].ReservedFor != ""
		}
	}
	firstStates := map[string]int{}
	for i, h := range hosts {
		if !chosen[i] || s.spent() {
			continue
		}
		s.looks += looksPerStep + len(s.groups)
		for _, g := range s.groups {
			g.admitted = append(g.admitted, admit(h, g.demand))
		}
		b := s.addBin(h)
		key := s.firstState(len(s.bins) - 1)
		if firstStates[key] == 0 {
			firstStates[key] = -1 - len(firstStates)
		}
		b.state = firstStates[key]
	}
}

func (s *search) clusterOf(h *fleet.Host) *group {
	if s.headroom == nil {
		return nil
	}
	return s.members[0].clusterOf(h)
}

func (s *search) addBin(h *fleet.Host) *hostBin {
	b := &hostBin{host: h, account: h, cluster: s.clusterOf(h)}
	if s.mode != freeRoom {
		b.account = h.Emptied()
	}
	at := len(s.bins)
	s.bins = append(s.bins, b)
	switch {
	case b.cluster == nil:
	case slices.ContainsFunc(s.groups, func(g *memberGroup) bool { return g.admitted[at] == activity.Reservation }):
		b.cluster = nil // Its cluster has counted the reservation in already.
	case s.mode == idlePool:
		s.headroom[b.cluster] = b.cluster.limit()
	default:
		s.headroom[b.cluster] = b.cluster.headroom
	}
	return b
}

// firstState encodes all that tells a bin from another before any member is placed.
func (s *search) firstState(at int) string {
	b := s.bins[at]
	h := b.account
	numbers := []api.Quantity{api.Quantity(oneIf(h.Tasks() == 0)), api.Quantity(oneIf(h.Hold() == fleet.Hold{})), -1}
	if limit := h.Spec().MaxTasks; limit > 0 {
		numbers[2] = api.Quantity(limit - h.Tasks())
	}
	for _, g := range s.groups {
		numbers = append(numbers, api.Quantity(oneIf(g.admitted[at] != "")))
		for name := range g.demand.Need.All() {
			numbers = append(numbers, h.Free(name))
		}
	}
	for _, freed := range s.freedBy(b) {
		numbers = append(numbers, api.Quantity(freed))
	}
	for device := range h.Devices() {
		numbers = append(numbers, h.DeviceFree(device))
	}
	slices.Sort(numbers[len(numbers)-h.Devices():])
	key := appendText(nil, h.Hold().Context)
	if b.cluster != nil {
		key = appendText(key, b.cluster.path)
	}
	for _, n := range numbers {
		key = binary.AppendVarint(key, int64(n))
	}
	return string(key)
}

// freedBy returns what a bin's cluster gains if the bin gets its first member.
func (s *search) freedBy(b *hostBin) measures {
	if s.mode != emptiedHosts || b.cluster == nil || b.placed > 0 {
		return measures{}
	}
	return measure(b.host.Used().Plus(b.host.Reserved))
}

func (s *search) run() Arrangement {
	var a Arrangement
	if !s.spent() && s.placeGroup(0) {
		a.Choices = s.choices
	}
	a.GaveUp, a.Steps = a.Choices == nil && s.spent(), s.looks/looksPerStep
	return a
}

// placeGroup places a group and those after it.
func (s *search) placeGroup(at int) bool {
	if at == len(s.groups) {
		return true
	}
	g := s.groups[at]
	s.looks += 2 * len(s.bins)
	if !s.roomInAll(g) {
		return false
	}
	if g.slotsFrom == nil {
		g.slotsFrom = make([]int, len(s.bins)+1)
	}
	for i, b := range slices.Backward(s.bins) {
		g.slotsFrom[i] = g.slotsFrom[i+1]
		if g.admitted[i] != "" {
			g.slotsFrom[i] += slots(b.account, g.demand, len(g.members))
		}
	}
	return s.placeMember(at, 0, 0)
}

// roomInAll reports whether the bins that can take any more have, together, what a group and those after it need.
func (s *search) roomInAll(g *memberGroup) bool {
	var room vector
	for _, b := range s.bins {
		h := b.account
		free := vectorOf(fleet.Amounts{CPU: h.Free(api.CPU), Memory: h.Free(api.Memory), GPU: h.Free(api.GPU)})
		if covers(free, g.least) {
			for part, q := range free {
				room[part] = plus(room[part], q)
			}
		}
	}
	return covers(room, g.need)
}

func covers(room, need vector) bool {
	return room[0] >= need[0] && room[1] >= need[1] && room[2] >= need[2]
}

// placeMember places a group's nth member on a bin that is not before first, and then all after it.
func (s *search) placeMember(at, n, first int) bool {
	g := s.groups[at]
	if n == len(g.members) {
		return s.placeGroup(at + 1)
	}
	var tried map[int]bool
	for i := first; g.slotsFrom[i] >= len(g.members)-n && !s.spent(); i++ {
		b := s.bins[i]
		s.looks++
		if g.admitted[i] == "" || tried[b.state] || !hasRoom(b.account, g.demand) {
			continue
		}
		for _, devices := range deviceOptions(b.account, g.demand.Need.GPU) {
			s.choices[g.members[n]] = Choice{Host: b.host, GPUs: devices, Why: Why{Code: g.admitted[i]}}
			if s.tryOn(b, g, g.members[n], func() bool { return s.placeMember(at, n+1, i) }) {
				return true
			}
		}
		if tried == nil {
			tried = map[int]bool{}
		}
		tried[b.state] = true
	}
	return false
}

// tryOn calls rest with a member on the devices that have been chosen for it, unless a threshold forbids that.
func (s *search) tryOn(b *hostBin, g *memberGroup, member int, rest func() bool) bool {
	s.looks += looksPerStep
	if c := b.cluster; c != nil {
		before, freed, need := s.headroom[c], s.freedBy(b), measure(g.demand.Need)
		room := measures{before[0] + freed[0], before[1] + freed[1]}
		if g.demand.exceeds(room) >= 0 {
			return false
		}
		s.headroom[c] = measures{room[0] - need[0], room[1] - need[1]}
		defer func() { s.headroom[c] = before }()
	}
	if b.account == b.host {
		b.account = b.host.Clone()
		s.looks += b.host.Tasks()
	}
	claim := s.members[member].Claim
	claim.GPUs = s.choices[member].GPUs
	change, hold := stateChange{from: b.state, group: g}, b.account.Hold()
	if len(claim.GPUs) > 0 {
		change.deviceFree = b.account.DeviceFree(claim.GPUs[0])
	}
	if s.states[change] == 0 {
		s.states[change] = 1 + len(s.states)
	}
	b.account.Take(claim)
	b.state, b.placed = s.states[change], b.placed+1
	found := rest()
	b.state, b.placed = change.from, b.placed-1
	b.account.Release(claim.Task)
	b.account.SetHold(hold)
	return found
}
