package placement

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/pack"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

func amounts(cores, gpu api.Quantity) api.Resources {
	return api.Resources{api.CPU: cores * api.Core, api.GPU: gpu}
}

func observeMany(x *Index, n int, t api.Task) {
	for range n {
		x.Observe(&t)
	}
}

// wouldPack returns pack's choice for a task, without observing or placing it.
func wouldPack(t *testing.T, x *Index, task api.Task) Choice {
	t.Helper()
	task.Planner = api.Pack
	choice, ok := x.Select(x.Demand(task, History{}))
	if !ok {
		t.Fatalf("%v was not placed", task.Resources)
	}
	return choice
}

func wantPacked(t *testing.T, choice Choice, host, by string) {
	t.Helper()
	if choice.Host.ID() != host || choice.Why.Pack.By != by {
		t.Errorf("went to %s by %q, want %s by %q", choice.Host.ID(), choice.Why.Pack.By, host, by)
	}
}

func occupy(x *Index, host int, need api.Resources, gpus ...int) {
	h := x.Hosts()[host]
	x.Take(h, fleet.Claim{Task: "resident " + strconv.Itoa(h.Tasks()), Exclusivity: api.Shared, Need: fleet.AmountsOf(need), GPUs: gpus})
}

// The seeds are not those that the weights were chosen on, which start at 100.
func TestPackBeatsBestFitAndLeastTasks(t *testing.T) {
	const seeds = 4
	for _, f := range families {
		mean := map[api.Planner]float64{}
		for seed := range uint64(seeds) {
			w := f.generate(seed, 80)
			for _, planner := range []api.Planner{api.Pack, bestFit, api.LeastTasks} {
				_, atEnd := w.allocated(planner)
				mean[planner] += atEnd / seeds
			}
		}
		t.Logf("%s: %.1f", f.name, []float64{mean[api.Pack], mean[bestFit], mean[api.LeastTasks]})
		if mean[api.Pack] < max(mean[bestFit], mean[api.LeastTasks])+1 {
			t.Errorf("%s: pack is not a point ahead: %v", f.name, mean)
		}
	}
}

func TestPackChoosesTheDeviceByTheSharesSeen(t *testing.T) {
	// Device 0 has 0.5 free, and device 1 has 0.7.
	for common, want := range map[api.Quantity]int{500: 1, 700: 0} {
		x := indexOf(api.Host{ID: "h", Capacity: amounts(64, 8000)})
		occupy(x, 0, amounts(1, 500), 0)
		occupy(x, 0, amounts(1, 300), 1)
		observeMany(x, 100, api.Task{Resources: amounts(1, common)})
		observeMany(x, 1, api.Task{Resources: amounts(1, 200)})
		if got := wouldPack(t, x, api.Task{Resources: amounts(1, 200)}).GPUs; !slices.Equal(got, []int{want}) {
			t.Errorf("among shares of %d, one of 200 took devices %v, want %d", common, got, want)
		}
	}
}

func TestPackLeavesGPUsTheirCPUAndMemory(t *testing.T) {
	for _, resource := range []string{api.CPU, api.Memory} {
		x := indexOf(
			api.Host{ID: "lean", Capacity: api.Resources{api.CPU: 32_000, api.Memory: 32_000, api.GPU: 4000}},
			api.Host{ID: "rich", Capacity: api.Resources{api.CPU: 64_000, api.Memory: 64_000, api.GPU: 4000}},
		)
		observeMany(x, 20, api.Task{Resources: api.Resources{api.CPU: 8000, api.Memory: 8000, api.GPU: 1000}})
		wantPacked(t, wouldPack(t, x, api.Task{Resources: api.Resources{resource: 24_000}}), "rich", "feed")
	}
}

func TestPackSparesGPUHostsBeforeAnyTaskAsksForAGPU(t *testing.T) {
	x := indexOf(api.Host{ID: "gpu", Capacity: amounts(16, 2000)}, api.Host{ID: "plain", Capacity: amounts(64, 0)})
	observeMany(x, 20, api.Task{Resources: amounts(8, 0)})
	wantPacked(t, wouldPack(t, x, api.Task{Resources: amounts(8, 0)}), "plain", "feed")
}

func TestPackKeepsDevicesTogetherForLargeTasks(t *testing.T) {
	x := indexOf(api.Host{ID: "four", Capacity: amounts(64, 4000)}, api.Host{ID: "six", Capacity: amounts(96, 6000)})
	observeMany(x, 20, api.Task{Resources: amounts(1, 1000)})
	observeMany(x, 5, api.Task{Resources: amounts(4, 4000)})
	wantPacked(t, wouldPack(t, x, api.Task{Resources: amounts(1, 1000)}), "six", "blocks")
}

func TestPackKeepsScarceHostsForTheTasksConfinedToThem(t *testing.T) {
	for name, confine := range map[string]func(*api.Host, *api.Task){
		"label": func(h *api.Host, t *api.Task) {
			h.Labels, t.Require = map[string]string{"vendor": "x"}, api.Selector{"vendor": {In: []string{"x"}}}
		},
		"tag":      func(h *api.Host, t *api.Task) { h.Tags, t.Tags = []string{"ssd"}, []string{"ssd"} },
		"zone":     func(h *api.Host, t *api.Task) { h.Zone, t.Zone = "east", "east" },
		"resource": func(h *api.Host, t *api.Task) { h.Capacity["fpga"], t.Resources["fpga"] = 8, 1 },
	} {
		for _, gpu := range []api.Quantity{0, api.Device} {
			t.Run(fmt.Sprint(name, gpu), func(t *testing.T) {
				special, constrained := api.Host{ID: "a-special", Capacity: amounts(32, 8*gpu)}, api.Task{Resources: amounts(4, gpu)}
				confine(&special, &constrained)
				x := indexOf(special, api.Host{ID: "b-common", Capacity: amounts(32, 8*gpu)})
				easy := api.Task{Resources: amounts(4, gpu)}
				observeMany(x, 20, easy)
				wantPacked(t, wouldPack(t, x, easy), "a-special", "")
				observeMany(x, 10, constrained)
				wantPacked(t, wouldPack(t, x, easy), "b-common", "scarcity")
			})
		}
	}
}

func TestPackForgetsOldWork(t *testing.T) {
	x := indexOf(
		api.Host{ID: "new", Tags: []string{"new"}, Capacity: amounts(32, 8000)},
		api.Host{ID: "old", Tags: []string{"old"}, Capacity: amounts(32, 8000)},
	)
	easy := api.Task{Resources: amounts(1, 1000)}
	observeMany(x, 10*pack.MixSize, api.Task{Resources: easy.Resources, Tags: []string{"old"}})
	wantPacked(t, wouldPack(t, x, easy), "new", "scarcity")
	observeMany(x, 2*pack.MixSize, api.Task{Resources: easy.Resources, Tags: []string{"new"}})
	wantPacked(t, wouldPack(t, x, easy), "old", "scarcity")
}

func TestPackWithoutGPUsLeavesRoomForLargeTasks(t *testing.T) {
	for planner, want := range map[api.Planner]int{api.Pack: 4, api.LeastTasks: 0} {
		x := NewIndex()
		for i := range 8 {
			x.Update(fleet.NewHost(api.Host{ID: strconv.Itoa(i), Capacity: amounts(32, 0)}))
		}
		for i := range 40 {
			offerTo(x, api.Task{ID: strconv.Itoa(i), Resources: amounts(api.Quantity(1+i%4), 0)}, planner)
		}
		var placed int
		for i := range 4 {
			if _, ok := offerTo(x, api.Task{ID: fmt.Sprint("large", i), Resources: amounts(30, 0)}, planner); ok {
				placed++
			}
		}
		if placed != want {
			t.Errorf("%s placed %d large tasks, want %d", planner, placed, want)
		}
	}
}

func TestPackLocksAsLittleAsItCan(t *testing.T) {
	x := indexOf(
		api.Host{ID: "gpu", Capacity: amounts(8, 1000)}, api.Host{ID: "large", Capacity: amounts(64, 0)},
		api.Host{ID: "medium", Capacity: amounts(16, 0)}, api.Host{ID: "small", Capacity: amounts(8, 0)},
	)
	for i, step := range []struct {
		exclusivity api.Exclusivity
		want        string
	}{{api.Exclusive, "small"}, {api.ContextExclusive, "medium"}, {api.ContextExclusive, "medium"}} {
		choice, _ := offerTo(x, api.Task{ID: strconv.Itoa(i), Context: "c", Exclusivity: step.exclusivity, Resources: amounts(2, 0)}, api.Pack)
		if choice.Host.ID() != step.want {
			t.Errorf("task %d went to %s, want %s", i, choice.Host.ID(), step.want)
		}
	}
}

// churn runs pack on a pool whose hosts join, leave and change and whose tasks end,
// checks each decision against a scan, and returns the decisions.
func churn(t *testing.T) (log []string) {
	r := rand.New(rand.NewPCG(3, 4))
	x := NewIndex()
	var hosts []*fleet.Host
	for i := range 2500 {
		if i%25 == 0 {
			hosts = append(hosts, fleet.NewHost(randomHost(r, len(hosts))))
			x.Update(hosts[len(hosts)-1])
		}
		task := randomTask(r, i, 100)
		task.Planner, task.Avoid = api.Pack, oneOf(r, nil, nil, &api.Avoid{Hosts: []string{oneOf(r, hosts...).ID()}})
		x.Observe(&task)
		d := x.Demand(task, History{})
		choice, ok := x.Select(d)
		if ok != slices.ContainsFunc(hosts, func(h *fleet.Host) bool { return Fits(h, d) }) {
			t.Fatalf("step %d: placed is %v, and a scan disagrees", i, ok)
		}
		if ok {
			if d.GPUs = choice.GPUs; !Fits(choice.Host, d) || len(d.GPUs) != int((d.Need.GPU+api.Device-1)/api.Device) {
				t.Fatalf("step %d: %v does not fit devices %v of %s", i, d.Need, d.GPUs, choice.Host.ID())
			}
			x.Take(choice.Host, d.Claim)
			log = append(log, fmt.Sprint(choice.Host.ID(), choice.GPUs, choice.Why))
		}

		n := r.IntN(len(hosts))
		switch h := hosts[n]; r.IntN(30) {
		case 0:
			h.Lost = !h.Lost
		case 1:
			h.Describe(randomHost(r, n))
		case 2:
			x.Configure(api.Settings{Overcommit: api.Ratios{CPU: oneOf(r, 1.0, 2.0)}})
		default:
			if claims := slices.Collect(h.Claims()); len(claims) > 0 {
				x.Release(h, oneOf(r, claims...).Task)
			}
		}
		x.Update(hosts[n])
	}
	return log
}

func TestPackPlacesWhatFitsAndRepeatsItself(t *testing.T) {
	if first := churn(t); len(first) < 500 || !slices.Equal(first, churn(t)) {
		t.Errorf("a second run of %d placements differs, or they are too few", len(first))
	}
}

func TestPackFindsTheOnlyHostThatFitsBeyondItsSample(t *testing.T) {
	x := NewIndex()
	task := api.Task{Resources: amounts(1, 0), Avoid: new(api.Avoid)}
	for i := range 3072 {
		x.Update(fleet.NewHost(api.Host{ID: fmt.Sprintf("h%05d", i), Capacity: amounts(64, 0)}))
	}
	for i, h := range x.Hosts() {
		occupy(x, i, api.Resources{api.CPU: api.Quantity(1 + i)})
		if i != 1234 {
			task.Avoid.Hosts = append(task.Avoid.Hosts, h.ID())
		}
	}
	for range 5 {
		wantPacked(t, wouldPack(t, x, task), "h01234", "")
	}
}

func TestAnIndexBuildsNoPlannerUntilItIsUsed(t *testing.T) {
	x := indexOf(api.Host{ID: "h", Capacity: amounts(8, 8000)})
	offerTo(x, api.Task{ID: "t"}, api.LeastTasks)
	if x.packer != nil || x.topology != nil {
		t.Error("least-tasks built another planner's state")
	}
}

func TestPackSaysWhyInFewBytes(t *testing.T) {
	x := indexOf(api.Host{ID: "large", Capacity: amounts(64, 0)}, api.Host{ID: "small", Capacity: amounts(8, 0)})
	stored, _ := json.Marshal(wouldPack(t, x, api.Task{}).Why)
	var why Why
	if err := json.Unmarshal(stored, &why); err != nil || len(stored) > 64 || why.Code != activity.Packed {
		t.Fatalf("stored as %s: %v", stored, err)
	}
	if got := why.String(); !strings.HasPrefix(got, "the host stranded the least capacity of 2 compared, mainly because it was a tight fit") {
		t.Errorf("says %q", got)
	}
}

func TestPackIgnoresATaskThatNoHostCouldHold(t *testing.T) {
	w := families[0].generate(1, 40)
	placed := func(stray api.Resources) (sum api.Quantity) {
		x := indexOf(w.hosts...)
		offerTo(x, api.Task{ID: "stray", Resources: stray}, api.Pack)
		for _, task := range w.tasks {
			if _, ok := offerTo(x, task, api.Pack); ok {
				sum += task.Resources[w.resource]
			}
		}
		return sum
	}
	if a, b := placed(api.Resources{api.Memory: 1 << 52}), placed(api.Resources{api.CPU: 1 << 40}); a != b {
		t.Errorf("placed %d after one stray task, and %d after another", a, b)
	}
}
