package pack

import (
	"math"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

func oneOf[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

func plannerOf(mix *Mix, hosts int) (*Planner, []*fleet.Host) {
	p := New(mix)
	list := make([]*fleet.Host, hosts)
	for i := range list {
		capacity := api.Resources{api.CPU: 64 * api.Core, api.GPU: 8 * api.Device}
		list[i] = fleet.NewHost(api.Host{ID: strconv.Itoa(i), Capacity: capacity})
		p.Update(list[i], true)
	}
	return p, list
}

// compared asks for a core, and returns how many states were scored.
func compared(p *Planner, fallback *fleet.Host) int {
	fits := func(*fleet.Host) bool { return true }
	_, _, reason := p.Select(Request{Need: fleet.Amounts{CPU: api.Core}, Fits: fits, Fallback: fallback})
	return reason.Compared
}

func TestEqualHostsAreScoredOnceAndTheRestUpToABound(t *testing.T) {
	p, hosts := plannerOf(new(Mix), 3*maxRefused)
	if got := compared(p, hosts[0]); got != 1 {
		t.Errorf("scored %d equal hosts", got)
	}
	for i, h := range hosts {
		h.Take(fleet.Claim{Task: "resident", Need: fleet.Amounts{CPU: api.Quantity(1 + i)}})
		p.Update(h, true)
	}
	if got := compared(p, hosts[0]); got != maxScored {
		t.Errorf("scored %d different hosts, want %d", got, maxScored)
	}
}

func TestNoMoreStatesAreKeptThanHosts(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	var mix Mix
	p, hosts := plannerOf(&mix, 20)
	for step := range 2500 {
		mix.Add(&api.Task{Tags: []string{strconv.Itoa(r.IntN(100))}})
		h := oneOf(r, hosts[1:]...)
		h.Release("resident")
		h.Take(fleet.Claim{Task: "resident", Need: fleet.Amounts{CPU: api.Quantity(step)}})
		p.Update(h, r.IntN(10) > 0)
		compared(p, hosts[0])
		if len(p.states) > len(hosts) {
			t.Fatalf("step %d: %d states are kept for %d hosts", step, len(p.states), len(hosts))
		}
	}
}

func TestTheMixAndTheForecastAreBounded(t *testing.T) {
	var mix Mix
	for i := range 3 * MixSize {
		task := api.Task{Resources: api.Resources{api.CPU: api.Quantity(i), api.GPU: api.Quantity(i % 1000)}}
		if i%2 == 0 {
			task.Tags = []string{strconv.Itoa(i)}
		}
		mix.Add(&task)
	}
	if len(mix.samples) != MixSize {
		t.Errorf("%d samples are kept", len(mix.samples))
	}
	p, hosts := plannerOf(&mix, 1)
	compared(p, hosts[0])
	if f := &p.forecast; len(f.singleGPU) > maxShapes || len(f.shares) != maxShares || len(f.classes) != maxClasses {
		t.Errorf("the forecast has %d shapes, %d shares and %d classes", len(f.singleGPU), len(f.shares), len(f.classes))
	}
}

func TestEveryCostHasWords(t *testing.T) {
	for part, words := range costWords {
		if words.name == "" || words.phrase == "" {
			t.Errorf("cost %d has the words %q", part, words)
		}
	}
}

func TestGapsAreWorthWhatSharesCanUse(t *testing.T) {
	var g gapPrices
	g.solve([]weighted{{vector{gpuDim: 300}, 100}, {vector{gpuDim: 700}, 100}}, 1, &byGap{})
	if useless, useful := g.worth[290], g.worth[700]; useless > 10 || useful < 500 || math.Abs(g.worth[310]-g.worth[590]) > 50 {
		t.Errorf("gaps of 290, 310, 590 and 700 are worth %.0f", []float64{useless, g.worth[310], g.worth[590], useful})
	}

	// Each solution starts from the last, however little the two have in common.
	r := rand.New(rand.NewPCG(5, 6))
	for range 300 {
		var shares []weighted
		var gaps byGap
		for range 1 + r.IntN(8) {
			size := oneOf(r, 1, 2, 3, 500, 501, 999, 1+r.IntN(999))
			shares, gaps[size] = append(shares, weighted{vector{gpuDim: api.Quantity(size)}, oneOf(r, 1.0, 4000)}), oneOf(r, 0, 1e4)
		}
		g.solve(condense(shares, maxShares), oneOf(r, 1e-6, 1, 1e6), &gaps)
		for gap, worth := range g.worth {
			if !(worth >= 0 && worth <= 1000) {
				t.Fatalf("a gap of %d is worth %v among %v", gap, worth, shares)
			}
		}
	}
}
