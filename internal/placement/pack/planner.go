// Package pack is the planner that strands the least capacity. It keeps a sample of the tasks seen
// (Mix), forecasts from it what the work to come will need, and puts a task on the host where it
// takes the least from that work. It is pure, and gives equal choices on every processor.
//
// A share is a request for part of one GPU, and a gap is the free part of a partly used GPU.
package pack

import (
	"encoding/binary"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// recentHosts is how many of the latest winners are always scored, so that a sample of a
// large pool still finds the hosts that are being filled.
const recentHosts = 8

// Planner chooses among the hosts that Update has told it of. Hosts cannot be removed: make a new one.
type Planner struct {
	mix      *Mix
	forecast forecast

	hosts map[*fleet.Host]*host
	// rows has one for each host, in the order of their first updates.
	rows []row
	// stale lists the hosts whose rows are out of date.
	stale  []*host
	states map[stateKey]*hostState
	recent [recentHosts]*host

	// changes counts the rows rewritten since the forecast was last priced.
	changes   int
	decisions uint64
}

type host struct {
	*fleet.Host
	// row is its index in Planner.rows.
	row              int
	takesWork, stale bool
	// classes has the constraint classes that may use the host. classified is the description that they were worked out from.
	classes    classSet
	classified *api.Host
}

// row lets a scan pass over a host without following a pointer.
type row struct {
	// room is negative, and state nil, while the host takes no work. Its GPU is the largest request that fits.
	room    vector
	classes classSet
	state   *hostState
	host    *host
}

// stateKey is all that a host's score depends on.
type stateKey struct {
	// free counts only the unused devices as GPU.
	free    vector
	gaps    string
	classes classSet
	empty   bool
}

// hostState stands for all the hosts with one key, so that they are scored once.
type hostState struct {
	// scoredIn is the number of the last decision that scored it.
	scoredIn uint64
	key      stateKey
	hosts    int
	// gaps is in ascending order.
	gaps []api.Quantity
	valuation
}

// New returns a planner without hosts, which plans for the tasks in mix.
func New(mix *Mix) *Planner {
	return &Planner{mix: mix, hosts: map[*fleet.Host]*host{}, states: map[stateKey]*hostState{}}
}

// Update adds a host, or notes that it has changed. The next Select reads it.
func (p *Planner) Update(changed *fleet.Host, takesWork bool) {
	h := p.hosts[changed]
	if h == nil {
		h = &host{Host: changed, row: len(p.rows)}
		p.hosts[changed] = h
		p.rows = append(p.rows, row{host: h})
	}
	h.takesWork = takesWork
	if !h.stale {
		h.stale = true
		p.stale = append(p.stale, h)
	}
}

// Checkpoint marks the start of a dry run.
type Checkpoint struct {
	decisions uint64
	stale     int
}

// Checkpoint returns the mark for Rollback.
func (p *Planner) Checkpoint() Checkpoint { return Checkpoint{p.decisions, len(p.stale)} }

// Rollback forgets the updates of a dry run that has been undone, so that they do not bring the next
// pricing forward. If Select has run since the checkpoint it has read them, and they stay.
func (p *Planner) Rollback(c Checkpoint) {
	if p.decisions != c.decisions {
		return
	}
	for _, h := range p.stale[c.stale:] {
		h.stale = false
	}
	p.stale = p.stale[:c.stale]
}

// refresh brings the rows and the forecast up to date.
// The intervals between forecasts count from this Planner's first decision, so a worker that
// takes over has the same mix but may choose differently from the one before it.
func (p *Planner) refresh() {
	for _, h := range p.stale {
		p.writeRow(h)
	}
	p.changes += len(p.stale)
	p.stale = p.stale[:0]

	// Learning and pricing read every row, so each waits for a number of changes that grows with the pool.
	f := &p.forecast
	poolGrew := len(p.rows)-f.hosts > f.hosts/8
	mixChanged := p.mix.seen-f.seen > max(min(f.seen, MixSize)/8, uint64(len(p.rows))/64)
	relearn := f.version == 0 || poolGrew || mixChanged
	if relearn {
		if classesChanged := f.learn(p.mix, p.rows); classesChanged {
			for _, r := range p.rows {
				r.host.classified = nil
				p.writeRow(r.host)
			}
		}
	}
	if relearn || p.changes > max(len(p.rows)/8, 16) {
		f.price(p.rows)
		p.changes = 0
	}
}

func (p *Planner) writeRow(h *host) {
	h.stale = false
	r := &p.rows[h.row]
	if old := r.state; old != nil {
		old.hosts--
		if old.hosts == 0 {
			delete(p.states, old.key)
		}
	}
	if !h.takesWork {
		*r = row{room: vector{-1, -1, -1}, host: h}
		return
	}
	if h.classified != h.Spec() {
		h.classified = h.Spec()
		h.classes = p.forecast.classesOf(h.Spec())
	}
	room := vectorOf(fleet.Amounts{CPU: h.Free(api.CPU), Memory: h.Free(api.Memory), GPU: h.LargestGPU()})
	*r = row{room: room, classes: h.classes, state: p.stateOf(h, room), host: h}
	r.state.hosts++
}

func (p *Planner) stateOf(h *host, room vector) *hostState {
	key := stateKey{free: room, classes: h.classes, empty: h.Tasks() == 0}
	key.free[gpuDim] = 0
	var gaps []api.Quantity
	for device := range h.Devices() {
		if free := h.DeviceFree(device); free == api.Device {
			key.free[gpuDim] += free
		} else if free > 0 {
			gaps = append(gaps, free)
		}
	}
	slices.Sort(gaps)
	var encoded []byte
	for _, gap := range gaps {
		encoded = binary.AppendUvarint(encoded, uint64(gap))
	}
	key.gaps = string(encoded)
	if p.states[key] == nil {
		p.states[key] = &hostState{key: key, gaps: gaps}
	}
	return p.states[key]
}
