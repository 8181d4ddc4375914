package placement

import (
	"encoding/binary"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// The bounds on one decision. In a pool that exceeds them pack chooses from a sample.
const (
	maxScanned = 1 << 14 // rows read
	maxScored  = 1 << 7  // distinct states scored
	maxRefused = 1 << 10 // hosts with room that Fits turns down
	// recentHosts are always looked at, so that a sample still finds what was last opened.
	recentHosts = 8
)

// packing is what the pack planner keeps. All but the mix is a cache that the
// first decision builds, so a pool that never packs pays for the mix alone.
type packing struct {
	mix mix
	// rows is nil until the first decision. stale lists the hosts changed since the last.
	rows   []packRow
	stale  []*entry
	states map[stateKey]*hostState
	recent [recentHosts]*entry

	outlook outlook
	// changes counts the rows rewritten since the outlook was priced.
	changes   int
	decisions uint64
}

// packedHost is what pack keeps in a host's entry.
type packedHost struct {
	row           int
	listed, stale bool
	// niches has a bit for each of the outlook's niches that admits spec.
	niches nicheSet
	spec   *api.Host
}

// packRow lets a scan pass over a host without following a pointer.
type packRow struct {
	// room is negative while the host takes no work. Its GPU is the largest request that fits.
	room   vector
	niches nicheSet
	state  *hostState
	entry  *entry
}

// stateKey is all that a score depends on.
type stateKey struct {
	// free counts only the unused devices as GPU.
	free   vector
	gaps   string
	niches nicheSet
	empty  bool
}

// hostState stands for all the hosts with one key.
type hostState struct {
	// scored is the last decision that scored it.
	scored uint64
	key    stateKey
	hosts  int
	// gaps lists what is left of each partly used device, in ascending order.
	gaps []api.Quantity
	// appraisal holds under the outlook whose edition it names.
	appraisal
}

// Observe adds a task to the mix that pack plans for. Call it once for each task,
// on arrival, whichever planner it names. The task must not change afterwards.
func (x *Index) Observe(t *api.Task) { x.packing.mix.add(t) }

func (p *packing) touch(e *entry) {
	if p.rows != nil && !e.packed.stale {
		e.packed.stale, p.stale = true, append(p.stale, e)
	}
}

// pack places d where it costs the work to come the least.
func (x *Index) pack(d *Demand) (Choice, bool) {
	// The trees say quickly and exactly whether any host fits, so a sample can miss a good host but never the only one.
	fallback := x.leastTasks(d)
	if fallback == nil {
		return Choice{}, false
	}
	p := &x.packing
	p.catchUp(x)
	p.decisions++
	c := contest{packing: p, demand: d, need: vectorOf(d.Need)}
	c.consider(x.entries[fallback])
	if v := x.viewOf(d.where); v.narrow {
		for _, e := range slices.SortedFunc(x.candidates(v), func(a, b *entry) int { return a.packed.row - b.packed.row }) {
			c.consider(e)
		}
	} else {
		for _, e := range p.recent {
			if e != nil {
				c.consider(e)
			}
		}
		c.scan()
	}
	if !slices.Contains(p.recent[:], c.winner) {
		copy(p.recent[1:], p.recent[:])
		p.recent[0] = c.winner
	}
	h := c.winner.node.Item
	return Choice{Host: h, GPUs: c.devices(h), Why: Why{Code: activity.Packed, Pack: c.reason()}}, true
}

// catchUp brings the rows and the outlook up to date.
func (p *packing) catchUp(x *Index) {
	if p.rows == nil {
		p.rows, p.states = make([]packRow, 0, len(x.entries)), map[stateKey]*hostState{}
		for _, h := range x.Hosts() {
			p.touch(x.entries[h])
		}
	}
	for _, e := range p.stale {
		p.file(e)
	}
	p.changes, p.stale = p.changes+len(p.stale), p.stale[:0]

	o := &p.outlook
	// Learning and pricing read every row, so each waits for a number of changes that grows with the pool.
	relearn := o.edition == 0 || len(p.rows)-o.hosts > o.hosts/8 ||
		p.mix.seen-o.seen > max(min(o.seen, mixSize)/8, uint64(len(p.rows))/64)
	if relearn && o.learn(&p.mix, p.rows) {
		for _, row := range p.rows {
			row.entry.packed.spec = nil
			p.file(row.entry)
		}
	}
	if relearn || p.changes > max(len(p.rows)/8, 16) {
		o.price(p.rows)
		p.changes = 0
	}
}

// file rewrites a host's row.
func (p *packing) file(e *entry) {
	h, mine := e.node.Item, &e.packed
	if mine.stale = false; !mine.listed {
		mine.row, mine.listed, p.rows = len(p.rows), true, append(p.rows, packRow{})
	}
	row := &p.rows[mine.row]
	if s := row.state; s != nil {
		if s.hosts--; s.hosts == 0 {
			delete(p.states, s.key)
		}
	}
	if *row = (packRow{room: vector{-1, -1, -1}, entry: e}); !e.shelved {
		return
	}
	if mine.spec != e.spec {
		mine.spec, mine.niches = e.spec, p.outlook.nichesOf(e.spec)
	}
	row.room = vectorOf(fleet.Amounts{CPU: h.Free(api.CPU), Memory: h.Free(api.Memory), GPU: h.LargestGPU()})
	row.niches, row.state = mine.niches, p.stateOf(h, row.room, mine.niches)
	row.state.hosts++
}

func (p *packing) stateOf(h *fleet.Host, room vector, niches nicheSet) *hostState {
	key := stateKey{free: room, niches: niches, empty: h.Tasks() == 0}
	key.free[gpuPart] = 0
	var gaps []api.Quantity
	for device := range h.Devices() {
		if free := h.DeviceFree(device); free == api.Device {
			key.free[gpuPart] += free
		} else if free > 0 {
			gaps = append(gaps, free)
		}
	}
	slices.Sort(gaps)
	var text []byte
	for _, gap := range gaps {
		text = binary.AppendUvarint(text, uint64(gap))
	}
	if key.gaps = string(text); p.states[key] == nil {
		p.states[key] = &hostState{key: key, gaps: gaps}
	}
	return p.states[key]
}
