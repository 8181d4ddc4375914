package placement

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/billet-sched/billet/internal/bench/synth"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

func oneOf[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

var randomHost = synth.Host

// randomTask asks for resources alone unless hosts, the size of the pool, is given.
func randomTask(r *rand.Rand, i, hosts int) api.Task {
	t := synth.Task(r, i)
	if hosts == 0 {
		return t
	}
	t.Exclusivity = oneOf(r, api.Shared, api.Shared, api.Shared, api.Shared, api.ContextExclusive, api.Exclusive)
	t.Zone, t.Tags = oneOf(r, "", "", "a"), oneOf(r, nil, nil, []string{"ssd"})
	t.Resources[oneOf(r, "seat", "disk", "fpga", "port", "nic")] = oneOf[api.Quantity](r, 0, 0, 0, 3)
	t.Require = oneOf(r, nil, api.Selector{"model": {In: []string{"T4", "A10"}}}, api.Selector{"model": {Not: []string{"T4"}}},
		api.Selector{"name": {In: []string{strconv.Itoa(r.IntN(hosts))}}}, api.Selector{"name": {GT: new(float64(r.IntN(hosts)))}})
	return t
}

// TestIndexesAgreeWithAScan churns a pool that grows, through enough distinct
// constraints that classes are shared and the lookups start afresh.
func TestIndexesAgreeWithAScan(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	index := NewIndex()
	backlog := NewBacklog[int](index)
	waiting := map[int]*BacklogEntry[int]{}
	var hosts []*fleet.Host
	for i := range 16_000 {
		if i%80 == 0 {
			hosts = append(hosts, fleet.NewHost(randomHost(r, len(hosts))))
			index.Update(hosts[len(hosts)-1])
		}
		d := NewDemand(randomTask(r, i, 4000))
		var want *fleet.Host
		for _, h := range hosts {
			if Fits(h, d) && (want == nil || cmp.Or(h.Tasks()-want.Tasks(), int(index.entries[h].lastPlaced-index.entries[want].lastPlaced)) < 0) {
				want = h
			}
		}
		choice, ok := index.Select(d)
		switch {
		case choice.Host != want:
			t.Fatalf("step %d: the index and a scan choose different hosts", i)
		case ok:
			d.GPUs = choice.GPUs
			index.Take(want, d.Claim)
		case len(waiting) < 150:
			waiting[i] = backlog.Add(i, d, i%3, uint64(i))
		}

		n := r.IntN(len(hosts))
		h := hosts[n]
		if claims := slices.Collect(h.Claims()); len(claims) > 0 && r.IntN(3) > 0 {
			h.Release(oneOf(r, claims...).Task)
		} else if h.Tasks() == 0 {
			h.Describe(randomHost(r, n))
		}
		h.Paused = r.IntN(20) == 0
		index.Update(h)
		ids := slices.SortedFunc(maps.Keys(waiting), func(a, b int) int { return cmp.Or(b%3-a%3, a-b) })
		first := slices.IndexFunc(ids, func(id int) bool { return Fits(h, waiting[id].demand) })
		got, found := backlog.Best(h, 0)
		if found != (first >= 0) || found && got != ids[first] {
			t.Fatalf("step %d: the backlog and a scan choose different tasks", i)
		}
		if !found && len(ids) > 100 {
			got, found = oneOf(r, ids...), true
		}
		if found {
			backlog.Remove(waiting[got])
			delete(waiting, got)
		}
	}
}

// busyPool has been offered fill tasks for each host.
func busyPool(hosts int, fill float64) (*Index, *rand.Rand) {
	r, index := rand.New(rand.NewPCG(3, 4)), NewIndex()
	for i := range hosts {
		index.Update(fleet.NewHost(randomHost(r, i)))
	}
	for i := range int(fill * float64(hosts)) {
		d := NewDemand(randomTask(r, i, 0))
		if choice, ok := index.Select(d); ok {
			d.GPUs = choice.GPUs
			index.Take(choice.Host, d.Claim)
		}
	}
	return index, r
}

func demands(r *rand.Rand, n int) []*Demand {
	list := make([]*Demand, n)
	for i := range list {
		list[i] = NewDemand(randomTask(r, -i-1, 0))
	}
	return list
}

func BenchmarkPlaceAndRelease(b *testing.B) {
	for _, hosts := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("hosts=", hosts), func(b *testing.B) {
			index, r := busyPool(hosts, 3)
			list := demands(r, 1024)
			for i := 0; b.Loop(); i++ {
				d := list[i%len(list)]
				if choice, ok := index.Select(d); ok {
					claim := d.Claim
					claim.GPUs = choice.GPUs
					index.Take(choice.Host, claim)
					choice.Host.Release(claim.Task)
					index.Update(choice.Host)
				}
			}
		})
	}
}

func BenchmarkFitsNowhere(b *testing.B) {
	for _, hosts := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("hosts=", hosts), func(b *testing.B) {
			index, r := busyPool(hosts, 9)
			list := slices.DeleteFunc(demands(r, 1024), func(d *Demand) bool { _, fits := index.Select(d); return fits })
			for i := 0; b.Loop(); i++ {
				index.Select(list[i%len(list)])
			}
		})
	}
}

func BenchmarkFreedSlot(b *testing.B) {
	for _, waiting := range []int{1000, 100_000} {
		b.Run(fmt.Sprint("waiting=", waiting), func(b *testing.B) {
			index, r := busyPool(1000, 5)
			backlog := NewBacklog[int](index)
			for i, d := range demands(r, waiting) {
				backlog.Add(i, d, 0, uint64(i))
			}
			hosts := index.Hosts()
			for i := 0; b.Loop(); i++ {
				backlog.Best(hosts[i%len(hosts)], 0)
			}
		})
	}
}
