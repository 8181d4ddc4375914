package placement

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/topology"
	"github.com/billet-sched/billet/internal/platform/boolcmp"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// maxSearchSteps bounds one search to some milliseconds. A step is one try of a member on a host.
	maxSearchSteps = 30_000
	// workPerStep converts steps to units of work. A unit is a mere look at a host.
	workPerStep = 8
)

// searchMode says what the hosts are taken to hold beside the gang.
type searchMode int

const (
	// freeRoom takes the hosts as they are.
	freeRoom searchMode = iota
	// emptiedHosts takes the hosts that get a member as empty, and idlePool all hosts.
	emptiedHosts
	idlePool
)

// search is a depth-first search for a bin packing. It breaks symmetries by trying only one of several
// hosts in the same state, and by putting like members on hosts in ascending order. It backtracks as soon as
// the room that is left cannot hold the members that are left.
type search struct {
	mode    searchMode
	members []*Demand
	groups  []*memberGroup
	bins    []*bin
	// headroom is what each cluster's threshold still allows. It is nil if thresholds apply to no member.
	headroom map[*topology.Group]topology.CPUMemory
	// states gives a positive number to each state that a bin has reached by taking members.
	states  map[transition]int
	choices []Choice
	work    int
}

// memberGroup is the members that ask the same.
type memberGroup struct {
	demand *Demand
	// members has their indexes in search.members.
	members []int
	// admitted has, for each bin, the code under which they may go there, or "".
	admitted []activity.Code
	// slotsFrom has, for each bin, how many of them fitted on it and those after it when their turn began.
	slotsFrom []int
	// need sums this group and those after it, and least is the least that any member of those asks.
	need, least size
}

// bin is one host's part in a search.
type bin struct {
	host *fleet.Host
	// trial is a copy of the host with the members on it. In freeRoom mode it is the host itself until the first comes.
	trial *fleet.Host
	// cluster is nil where no threshold applies.
	cluster *topology.Group
	placed  int
	// state is equal for bins that can stand in for each other. Initial states are negative.
	state int
}

// transition is a bin's taking of one member.
type transition struct {
	from  int
	group *memberGroup
	// deviceFree is what was left of the GPU that the member took.
	deviceFree api.Quantity
}

// size is GPU, CPU and memory. Sums saturate at maxSize, so that they cannot overflow.
type size [3]api.Quantity

const maxSize = 1 << 61

func sizeOf(gpu, cpu, memory api.Quantity) size {
	return size{gpu, min(cpu, maxSize/2), min(memory, maxSize/2)}
}

func (s size) covers(need size) bool { return s[0] >= need[0] && s[1] >= need[1] && s[2] >= need[2] }

func (s *size) add(other size, times api.Quantity) {
	for i, q := range other {
		s[i] = min(s[i]+min(q, maxSize/times)*times, maxSize)
	}
}

func newSearch(members []*Demand, mode searchMode) *search {
	s := &search{
		mode:    mode,
		members: members,
		groups:  groupMembers(members),
		states:  map[transition]int{},
		choices: make([]Choice, len(members)),
	}
	if slices.ContainsFunc(members, func(d *Demand) bool { return d.thresholds }) {
		s.headroom = map[*topology.Group]topology.CPUMemory{}
	}
	var need size
	least := size{math.MaxInt64, math.MaxInt64, math.MaxInt64}
	for _, g := range slices.Backward(s.groups) {
		each := sizeOf(g.demand.Need.GPU, g.demand.Need.CPU, g.demand.Need.Memory)
		need.add(each, api.Quantity(len(g.members)))
		for i, q := range each {
			least[i] = min(least[i], q)
		}
		g.need, g.least = need, least
	}
	return s
}

// groupMembers puts like members together. Those that need an empty host come first, since
// they could not follow the others there, and then the largest.
func groupMembers(members []*Demand) (groups []*memberGroup) {
	byKind := map[memberKind]*memberGroup{}
	for i, d := range members {
		k := d.kind()
		if byKind[k] == nil {
			byKind[k] = &memberGroup{demand: d}
			groups = append(groups, byKind[k])
		}
		byKind[k].members = append(byKind[k].members, i)
	}
	slices.SortStableFunc(groups, func(a, b *memberGroup) int {
		x, y := a.demand, b.demand
		return cmp.Or(
			boolcmp.TrueFirst(x.needsEmpty(), y.needsEmpty()),
			cmp.Compare(y.Need.GPU, x.Need.GPU),
			cmp.Compare(y.Need.CPU, x.Need.CPU),
			cmp.Compare(y.Need.Memory, x.Need.Memory),
		)
	})
	return groups
}

func (s *search) exhausted() bool { return s.work > maxSearchSteps*workPerStep }

// run searches the hosts that admit returns a code for, the first for preference.
func (s *search) run(hosts []*fleet.Host, admit func(*fleet.Host, *Demand) activity.Code) Arrangement {
	s.makeBins(hosts, admit)
	found := !s.exhausted() && s.placeGroup(0)
	if !found {
		return Arrangement{GaveUp: s.exhausted(), Steps: s.work / workPerStep}
	}
	return Arrangement{Choices: s.choices, Steps: s.work / workPerStep}
}

// makeBins chooses the hosts to search. As many hosts as the gang has members are enough for each
// group, since one of those is always untouched. Under thresholds that holds for each cluster.
func (s *search) makeBins(hosts []*fleet.Host, admit func(*fleet.Host, *Demand) activity.Code) {
	chosen := make([]bool, len(hosts))
	for _, g := range s.groups {
		// Without thresholds, all hosts count under the nil cluster.
		found := map[*topology.Group]int{}
		for i := 0; i < len(hosts) && found[nil] < len(s.members) && !s.exhausted(); i++ {
			s.work++
			if admit(hosts[i], g.demand) == "" {
				continue
			}
			cluster := s.clusterOf(hosts[i])
			found[cluster]++
			if found[cluster] <= len(s.members) || hosts[i].ReservedFor != "" {
				chosen[i] = true
			}
		}
	}
	initialStates := map[string]int{}
	for i, h := range hosts {
		if !chosen[i] || s.exhausted() {
			continue
		}
		s.work += workPerStep + len(s.groups)
		for _, g := range s.groups {
			g.admitted = append(g.admitted, admit(h, g.demand))
		}
		b := s.addBin(h)
		key := s.initialState(len(s.bins) - 1)
		if initialStates[key] == 0 {
			initialStates[key] = -1 - len(initialStates)
		}
		b.state = initialStates[key]
	}
}

func (s *search) clusterOf(h *fleet.Host) *topology.Group {
	if s.headroom == nil {
		return nil
	}
	return s.members[0].index.clusterOf(h)
}

func (s *search) addBin(h *fleet.Host) *bin {
	b := &bin{host: h, trial: h, cluster: s.clusterOf(h)}
	if s.mode != freeRoom {
		b.trial = h.Emptied()
	}
	at := len(s.bins)
	s.bins = append(s.bins, b)
	switch {
	case b.cluster == nil:
	case slices.ContainsFunc(s.groups, func(g *memberGroup) bool { return g.admitted[at] == activity.Reservation }):
		b.cluster = nil // Its cluster's load includes the reservation already.
	case s.mode == idlePool:
		s.headroom[b.cluster] = b.cluster.Limit()
	default:
		s.headroom[b.cluster] = b.cluster.Headroom()
	}
	return b
}

// initialState encodes all that tells a bin from another before any member is placed.
func (s *search) initialState(at int) string {
	b := s.bins[at]
	h := b.trial
	key := appendText(nil, h.Hold().Context)
	if b.cluster != nil {
		key = appendText(key, b.cluster.Path())
	}
	key = appendBool(key, h.Tasks() == 0)
	key = appendBool(key, h.Hold() == fleet.Hold{})
	tasksLeft := -1
	if limit := h.Spec().MaxTasks; limit > 0 {
		tasksLeft = limit - h.Tasks()
	}
	key = binary.AppendVarint(key, int64(tasksLeft))
	for _, g := range s.groups {
		key = appendBool(key, g.admitted[at] != "")
		for name := range g.demand.Need.All() {
			key = binary.AppendVarint(key, int64(h.Free(name)))
		}
		if g.demand.Dedicated {
			key = appendCores(key, h.Cores())
		}
	}
	for _, freed := range s.freedBy(b) {
		key = binary.AppendVarint(key, int64(freed))
	}
	devices := make([]api.Quantity, h.Devices())
	for device := range devices {
		devices[device] = h.DeviceFree(device)
	}
	slices.Sort(devices)
	for _, free := range devices {
		key = binary.AppendVarint(key, int64(free))
	}
	return string(key)
}

func appendCores(key []byte, cores fleet.Cores) []byte {
	for _, n := range [...]int64{cores.Count - cores.Held, int64(cores.Size), int64(cores.Cost)} {
		key = binary.AppendVarint(key, n)
	}
	key = appendBool(key, cores.Spare)
	return appendBool(key, cores.Sharers > 0)
}

// freedBy returns what a bin's cluster gains if the bin gets its first member.
func (s *search) freedBy(b *bin) topology.CPUMemory {
	if s.mode != emptiedHosts || b.cluster == nil || b.placed > 0 {
		return topology.CPUMemory{}
	}
	return topology.CPUMemoryOf(b.host.Used().Plus(b.host.Reserved))
}

// placeGroup places a group and those after it.
func (s *search) placeGroup(at int) bool {
	if at == len(s.groups) {
		return true
	}
	g := s.groups[at]
	s.work += 2 * len(s.bins)
	if !s.enoughRoomLeft(g) {
		return false
	}
	if g.slotsFrom == nil {
		g.slotsFrom = make([]int, len(s.bins)+1)
	}
	for i, b := range slices.Backward(s.bins) {
		g.slotsFrom[i] = g.slotsFrom[i+1]
		if g.admitted[i] != "" {
			g.slotsFrom[i] += slots(b.trial, g.demand, len(g.members))
		}
	}
	return s.placeMember(at, 0, 0)
}

// enoughRoomLeft reports whether the bins that can take any more have, together, what a group and those after it need.
func (s *search) enoughRoomLeft(g *memberGroup) bool {
	var room size
	for _, b := range s.bins {
		h := b.trial
		if free := sizeOf(h.Free(api.GPU), h.Free(api.CPU), h.Free(api.Memory)); free.covers(g.least) {
			room.add(free, 1)
		}
	}
	return room.covers(g.need)
}

// placeMember places the nth member of a group on a bin that is not before firstBin, and then all members after it.
func (s *search) placeMember(group, n, firstBin int) bool {
	g := s.groups[group]
	if n == len(g.members) {
		return s.placeGroup(group + 1)
	}
	var triedStates map[int]bool
	for i := firstBin; g.slotsFrom[i] >= len(g.members)-n && !s.exhausted(); i++ {
		b := s.bins[i]
		s.work++
		if g.admitted[i] == "" || triedStates[b.state] || !hasRoom(b.trial, g.demand) {
			continue
		}
		for _, devices := range deviceOptions(b.trial, g.demand.Need.GPU) {
			s.choices[g.members[n]] = Choice{Host: b.host, GPUs: devices, Why: Why{Code: g.admitted[i]}}
			if s.tryOn(b, g, g.members[n], func() bool { return s.placeMember(group, n+1, i) }) {
				return true
			}
		}
		if triedStates == nil {
			triedStates = map[int]bool{}
		}
		triedStates[b.state] = true
	}
	return false
}

// tryOn puts a member on a bin, unless a threshold forbids that, calls placeRest, and takes the member off again.
func (s *search) tryOn(b *bin, g *memberGroup, member int, placeRest func() bool) bool {
	s.work += workPerStep
	if c := b.cluster; c != nil {
		before := s.headroom[c]
		room := before.Plus(s.freedBy(b))
		need := topology.CPUMemoryOf(g.demand.Need)
		if g.demand.thresholds && need.Exceeds(room) {
			return false
		}
		s.headroom[c] = room.Minus(need)
		defer func() { s.headroom[c] = before }()
	}
	if b.trial == b.host {
		b.trial = b.host.Clone()
		s.work += b.host.Tasks()
	}
	claim := s.members[member].claimOn(s.choices[member].GPUs)
	step := transition{from: b.state, group: g}
	if len(claim.GPUs) > 0 {
		step.deviceFree = b.trial.DeviceFree(claim.GPUs[0])
	}
	if s.states[step] == 0 {
		s.states[step] = 1 + len(s.states)
	}

	hold := b.trial.Hold()
	b.trial.Take(claim)
	b.state = s.states[step]
	b.placed++
	found := placeRest()
	b.placed--
	b.state = step.from
	b.trial.Release(claim.Task)
	b.trial.SetHold(hold)
	return found
}

// hasRoom runs the filters whose answers depend on what else is on the host.
func hasRoom(h *fleet.Host, d *Demand) bool {
	return !h.Full() && filterExclusivity(h, d, stop) && filterResources(h, d, stop)
}

// slots returns how many tasks like d fit on h together, up to most.
func slots(h *fleet.Host, d *Demand, most int) int {
	if !hasRoom(h, d) {
		return 0
	}
	if d.Exclusivity == api.Exclusive {
		return 1
	}
	if limit := h.Spec().MaxTasks; limit > 0 {
		most = min(most, limit-h.Tasks())
	}
	for name, need := range d.Need.All() {
		n := h.Free(name) / need
		if cores := h.Cores(); name == api.CPU && d.Dedicated {
			n = h.LargestDedicated() / cores.Size / api.Quantity(cores.Needed(need))
		} else if name == api.GPU && need >= api.Device {
			n = h.LargestGPU() / need
		} else if name == api.GPU {
			n = 0
			for device := range h.Devices() {
				n += h.DeviceFree(device) / need
			}
		}
		most = int(min(api.Quantity(most), n))
	}
	return most
}

// deviceOptions lists the ways to give a task its GPUs that leave different room, the planners' own first.
func deviceOptions(h *fleet.Host, need api.Quantity) [][]int {
	options := [][]int{h.DevicesFor(need)}
	if need == 0 || need >= api.Device {
		return options
	}
	for device := range h.Devices() {
		free := h.DeviceFree(device)
		sameRoom := func(option []int) bool { return h.DeviceFree(option[0]) == free }
		if free >= need && !slices.ContainsFunc(options, sameRoom) {
			options = append(options, []int{device})
		}
	}
	return options
}
