package replica

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

const maxBeat = 2 * time.Second

// pool gives orders at random, and as a worker does, with a fresh epoch for each role.
type pool struct {
	rng      *rand.Rand
	term     string
	epoch    uint64
	replicas []protocol.Replica
	dropped  []string
	// pending is in transit. Orders are lost or late, and never overtake.
	pending []protocol.Order
}

func (p *pool) cast(spec *protocol.Replica, top bool) {
	p.epoch++
	spec.Epoch, spec.Role, spec.Fallback = p.epoch, "follower", ""
	if top {
		spec.Role, spec.Fallback = "leader", "follower"
	}
}

func (p *pool) full() {
	p.pending = append(p.pending, protocol.Order{Full: true, Term: p.term, Replicas: slices.Clone(p.replicas), Drop: slices.Clone(p.dropped)})
}

func (p *pool) commit(term string) {
	if term != p.term {
		p.term = term
		for i := range p.replicas {
			if spec := &p.replicas[i]; spec.Fallback != "" {
				p.cast(spec, true)
			}
		}
	}
	p.full()
}

func (p *pool) change() {
	o, partition := protocol.Order{Term: p.term}, p.rng.IntN(3)
	i := slices.IndexFunc(p.replicas, func(spec protocol.Replica) bool { return spec.Partition == partition })
	switch roll := p.rng.IntN(12); {
	case i < 0:
		spec := protocol.Replica{Key: fmt.Sprint("r", p.epoch), Service: "s", Partition: partition, Command: []string{"serve"}}
		if roll%2 == 0 {
			spec.Ready = []string{"check"}
		}
		if roll%3 != 0 {
			spec.OnRoleChange = []string{"hook"}
		}
		p.cast(&spec, p.rng.IntN(2) == 0)
		p.replicas, o.Replicas = append(p.replicas, spec), []protocol.Replica{spec}
	case roll < 2:
		// The first way leaves an orphan.
		if roll == 1 {
			o.Drop = []string{p.replicas[i].Key}
		}
		p.replicas, p.dropped = slices.Delete(p.replicas, i, i+1), append(p.dropped, o.Drop...)
	case roll == 2:
		p.replicas[i].Version++
		o.Replicas = []protocol.Replica{p.replicas[i]}
	default:
		p.cast(&p.replicas[i], roll > 6)
		o.Replicas = []protocol.Replica{p.replicas[i]}
	}
	p.pending = append(p.pending, o)
}

func (w *world) disturb(p *pool) {
	rng := p.rng
	live := w.live("", "")
	switch roll := rng.IntN(100); {
	case roll < 10:
		p.change()
	case roll == 10:
		p.commit("from a heartbeat that was read again")
	case roll < 17:
		p.commit(w.Lease().Term)
	case roll < 34 && len(p.pending) > 0:
		if rng.IntN(10) > 0 {
			w.order(p.pending[0])
		}
		p.pending = p.pending[1:]
	case roll < 44:
		w.send()
	case roll < 58 && len(w.tickets) > 0:
		w.acknowledge(max(0, len(w.tickets)-1-rng.IntN(3)))
	case roll < 78 && len(live) > 0:
		if run := live[rng.IntN(len(live))]; run.Kind != Main || run.stopped || w.inCalls || rng.IntN(8) == 0 {
			w.finish(run, rng.IntN(5) > 0)
		}
	case roll < 82 && !w.inCalls:
		for _, hook := range w.live("", Change) {
			w.takeEffect(hook)
		}
	case roll < 96:
		w.pass(time.Duration(rng.Int64N(int64(w.beat))))
	case roll == 96:
		w.pass(time.Duration(rng.Int64N(int64(6 * w.beat))))
	case roll == 97:
		w.beat = []time.Duration{200 * time.Millisecond, time.Second, maxBeat}[rng.IntN(3)]
	case roll == 98 && !w.inCalls:
		w.pass(time.Duration(rng.Int64N(int64(3 * w.beat))))
		w.boot()
	}
}

// heal runs the world for a while without faults.
func (w *world) heal(p *pool) {
	w.beat = maxBeat
	for range 50 {
		w.send()
		w.acknowledge(len(w.tickets) - 1)
		p.commit(w.Lease().Term)
		w.order(p.pending[len(p.pending)-1])
		for _, run := range w.live("", "") {
			if run.Kind != Main || run.stopped || w.inCalls {
				w.finish(run, true)
			}
		}
		w.observe()
		w.step()
		w.pass(time.Second)
	}
}

func TestPromisesHoldUnderFaults(t *testing.T) {
	for _, inCalls := range []bool{false, true} {
		led := 0
		for seed := range uint64(300) {
			t.Run(fmt.Sprintf("calls=%v/seed=%d", inCalls, seed), func(t *testing.T) {
				w, p := newWorld(t, inCalls), &pool{rng: rand.New(rand.NewPCG(seed, 0))}
				for range 1000 {
					w.disturb(p)
					// Starts and ends are observed late, and inputs share a step.
					if p.rng.IntN(2) == 0 {
						w.observe()
					}
					if p.rng.IntN(3) > 0 {
						w.step()
					}
				}
				led += len(w.led)

				w.heal(p)
				for _, spec := range p.replicas {
					if r := w.reports[spec.Key]; r.State != api.ReplicaReady || r.Epoch != spec.Epoch || r.Version != spec.Version {
						t.Errorf("%+v has come to %+v", spec, r)
					}
				}
				for _, key := range p.dropped {
					if w.reports[key].State != protocol.ReplicaGone {
						t.Errorf("dropped, and has come to %+v", w.reports[key])
					}
				}
				if n := len(p.replicas); w.capacity.Replicas() != n || len(w.disk) != n || w.Running() != n || len(w.occupants) != n {
					t.Errorf("%d replicas have %d claims and %d records, and %d run", n, w.capacity.Replicas(), len(w.disk), w.Running())
				}
			})
		}
		if led < 600 {
			t.Errorf("only %d replicas ever led, so the test shows little", led)
		}
	}
}
