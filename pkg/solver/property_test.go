package solver_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/solver"
)

// randomProblem returns a small problem that uses every rule, with a current placement that heeds none.
func randomProblem(seed int) (solver.Problem, solver.Options) {
	rng := rand.New(rand.NewPCG(uint64(seed), 1))
	one := func(in int) bool { return rng.IntN(in) == 0 }
	var p solver.Problem
	hosts := 1 + rng.IntN(9)
	for i := range hosts {
		h := solver.Host{Host: api.Host{
			ID: fmt.Sprint("h", i), Zone: fmt.Sprint("z", rng.IntN(4)), Labels: map[string]string{"rack": fmt.Sprint(rng.IntN(5))},
			Capacity: api.Resources{"cpu": api.Quantity(8 + rng.IntN(24)), "disk": api.Quantity(rng.IntN(40))}, Disabled: one(8),
		}, Offline: one(12)}
		if !one(3) {
			h.Tags = []string{"ssd"}
		}
		if one(4) {
			h.MaxTasks = 1 + rng.IntN(6)
		}
		if one(4) {
			h.Fixed, h.FixedTasks = api.Resources{"cpu": api.Quantity(rng.IntN(14))}, 1+rng.IntN(2)
		}
		if one(10) {
			h.Closed = activity.HeldByTask
		}
		p.Hosts = append(p.Hosts, h)
	}
	for i := range 1 + rng.IntN(3) {
		s := randomService(rng, fmt.Sprint("s", i), hosts)
		p.Services = append(p.Services, s)
		if one(4) {
			continue
		}
		for n := range s.Partitions + rng.IntN(2) {
			for j, h := range rng.Perm(hosts + 1)[:min(hosts, rng.IntN(s.ReplicaCount()+2))] {
				role := s.AllRoles()[min(j, len(s.AllRoles())-1)].Name
				if one(8) {
					role = []string{"leader", "follower", "standby", "witness"}[rng.IntN(4)]
				}
				p.Current = append(p.Current, api.Replica{Service: s.Name, Partition: n, Role: role, Host: fmt.Sprint("h", h)})
			}
		}
	}
	o := solver.Options{KeepStranded: one(2)}
	if one(4) {
		o.Strategy = api.Greedy
	}
	if one(8) {
		o.Filters = []solver.Filter{func(s *api.Service, h *api.Host) solver.Refusal {
			if s.Name == "s0" && h.Zone == "z0" {
				return solver.Refusal{Code: activity.WrongZone}
			}
			return solver.Refusal{}
		}}
	}
	if one(8) {
		for _, r := range p.Current {
			r.Host = fmt.Sprint("h", rng.IntN(hosts))
			p.Baseline = append(p.Baseline, r)
		}
		o.Weights = new(solver.DefaultWeights())
		o.Weights.Baseline = []float64{0.5, 1e5}[rng.IntN(2)]
	}
	return p, o
}

func randomService(rng *rand.Rand, name string, hosts int) api.Service {
	one := func(in int) bool { return rng.IntN(in) == 0 }
	s := api.Service{
		Name: name, Partitions: 1 + rng.IntN(6), Resources: api.Resources{"cpu": api.Quantity(rng.IntN(5))},
		Spread: []api.Spread{"", "", api.SpreadZone, "label:rack"}[rng.IntN(4)],
	}
	switch rng.IntN(6) {
	case 0:
		s.Replicas = 1 + rng.IntN(3)
	case 1:
		s.Roles = []api.Role{{Name: "leader", Count: 1 + rng.IntN(2)}, {Name: "follower", Count: rng.IntN(2)}, {Name: "learner", Count: 1}}[:1+rng.IntN(3)]
	default:
		s.Roles = leaderAnd(1 + rng.IntN(2))
	}
	if one(2) {
		s.PartitionResources = map[int]api.Resources{0: {"cpu": api.Quantity(rng.IntN(16)), "disk": api.Quantity(rng.IntN(20))}}
	}
	if one(4) {
		s.Tags = []string{"ssd"}
	}
	if one(8) {
		s.Require = api.Selector{"rack": {Not: []string{"0"}}}
	}
	if one(4) {
		s.MaxPerHost = 1 + rng.IntN(3)
	}
	if one(4) {
		s.Barred = map[int][]string{0: {fmt.Sprint("h", rng.IntN(hosts))}}
	}
	return s
}

func leaderAnd(followers int) []api.Role {
	return []api.Role{{Name: "leader", Count: 1}, {Name: "follower", Count: followers}}
}

type seeded struct {
	*testing.T
	seed int
}

func (s seeded) Fatalf(format string, args ...any) {
	s.Helper()
	s.T.Fatalf("seed %d: %s", s.seed, fmt.Sprintf(format, args...))
}

func TestNoPlanAndNoStepBreaksAHardConstraint(t *testing.T) {
	for seed := range 150 * *effort {
		p, o := randomProblem(seed)
		if seed%5 == 0 {
			o.MaxMoves = new(seed / 5 % 3)
		}
		solve(seeded{t, seed}, p, o)
	}
}

func TestAResultIsLeftAlone(t *testing.T) {
	for seed := range 100 * *effort {
		p, o := randomProblem(seed)
		o.Strategy = api.Search
		t := seeded{t, seed}
		if second := solve(t, again(p, solve(t, p, o)), o); len(second.Moves) > 0 {
			t.Fatalf("a second plan has the moves %+v", second.Moves)
		}
	}
}

func TestTheOrderOfTheInputPlaysNoPart(t *testing.T) {
	for seed := range 60 * *effort {
		p, o := randomProblem(seed)
		t := seeded{t, seed}
		first := solve(t, p, o)
		slices.Reverse(p.Hosts)
		slices.Reverse(p.Services)
		slices.Reverse(p.Current)
		slices.Reverse(p.Baseline)
		if second := solve(t, p, o); !reflect.DeepEqual(first, second) {
			t.Fatalf("results differ:\n%+v\n%+v", first, second)
		}
	}
}

func TestKeepStrandedNeverCostsAPartitionAReplica(t *testing.T) {
	for seed := range 100 * *effort {
		p, o := randomProblem(seed)
		o.KeepStranded = true
		t := seeded{t, seed}
		w := newPool(p, o, p.Current)
		for _, m := range solve(t, p, o).Moves {
			part := partition{m.Service, m.Partition}
			if _ = w.step(m); m.To == "" && w.known(part) && len(w.roles[part]) < w.services[m.Service].ReplicaCount() {
				t.Fatalf("%+v drops a replica that is needed", m)
			}
		}
	}
}

// tiny returns a problem that is small enough to try every placement of, and often only just fits.
func tiny(seed int) solver.Problem {
	rng := rand.New(rand.NewPCG(uint64(seed), 2))
	var p solver.Problem
	for i := range 3 + rng.IntN(2) {
		p.Hosts = append(p.Hosts, solver.Host{Host: api.Host{
			ID: fmt.Sprint("h", i), Zone: fmt.Sprint("z", i%3), MaxTasks: 3 * rng.IntN(2), Tags: []string{"ssd"}[:min(1, rng.IntN(4))],
			Capacity: api.Resources{"cpu": api.Quantity(8 + rng.IntN(10)), "disk": api.Quantity(8 + rng.IntN(10))},
		}})
	}
	for i := range 4 {
		p.Services = append(p.Services, api.Service{
			Name: fmt.Sprint("s", i), Replicas: 1 + min(1, rng.IntN(4)), Spread: []api.Spread{"", api.SpreadZone}[rng.IntN(2)],
			Resources: api.Resources{"cpu": api.Quantity(1 + rng.IntN(8)), "disk": api.Quantity(1 + rng.IntN(8))}, Tags: []string{"ssd"}[:rng.IntN(5)/4],
		})
	}
	return p
}

// bestPeak tries every placement. It returns 2 if none is complete.
func bestPeak(w *pool, p solver.Problem, left []partition, from int) float64 {
	if len(left) == 0 {
		peak := 0.0
		for id, h := range w.hosts {
			for name, capacity := range h.Capacity {
				peak = max(peak, float64(w.used[id][name])/float64(capacity))
			}
		}
		return peak
	}
	best := 2.0
	for i := from; i < len(p.Hosts); i++ {
		id, next := p.Hosts[i].ID, 0
		if len(left) > 1 && left[1] == left[0] {
			next = i + 1
		}
		if w.add(left[0], id, api.PlainRole); w.broken(left[0], id, "") == "" {
			best = min(best, bestPeak(w, p, left[1:], next))
		}
		w.remove(left[0], id)
	}
	return best
}

func TestTinyCasesAgainstBruteForce(t *testing.T) {
	solvable, optimal, gap := 0, 0, 0.0
	for seed := range 100 * *effort {
		p, t := tiny(seed), seeded{t, seed}
		var replicas []partition
		for _, s := range p.Services {
			replicas = append(replicas, slices.Repeat([]partition{{s.Name, 0}}, s.Replicas)...)
		}
		best, r := bestPeak(newPool(p, solver.Options{}, nil), p, replicas, 0), solve(t, p, solver.Options{})
		if complete := len(r.Unplaced) == 0; complete != (best <= 1) {
			t.Fatalf("the best peak is %.3f, and %d replicas are unplaced", best, len(r.Unplaced))
		}
		if best > 1 {
			continue
		}
		if r.After.Floor > best+1e-6 {
			t.Fatalf("the floor is %f, and a placement has a peak of %f", r.After.Floor, best)
		}
		if solvable, gap = solvable+1, gap+r.After.Peak-best; r.After.Peak < best+1e-6 {
			optimal++
		}
	}
	t.Logf("%d of %d solvable cases at the best peak; mean gap %.4f", optimal, solvable, gap/float64(solvable))
	if solvable < 50 || optimal < solvable*95/100 || gap > 0.003*float64(solvable) {
		t.Errorf("too far from the best")
	}
}
