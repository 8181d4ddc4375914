package placement

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/platform/boolcmp"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

func gangOf(x *Index, tasks []api.Task) (members []*Demand) {
	for i, task := range tasks {
		task.ID, task.Context = fmt.Sprint("m", i), "gang"
		members = append(members, x.Demand(task, History{Owner: "ann"}))
	}
	// The order of a real gang lets a member that needs an empty host go first.
	slices.SortStableFunc(members, func(a, b *Demand) int { return boolcmp.TrueFirst(a.needsEmpty(), b.needsEmpty()) })
	return members
}

// fitsSomehow tries every host and every device for every member, on the index itself.
func fitsSomehow(x *Index, members []*Demand) (fits bool) {
	if len(members) == 0 {
		return true
	}
	d := members[0]
	for _, h := range x.Hosts() {
		if !Fits(h, d) {
			continue
		}
		options := [][]int{h.DevicesFor(d.Need.GPU)}
		for device := range h.Devices() {
			if 0 < d.Need.GPU && d.Need.GPU < api.Device && h.DeviceFree(device) >= d.Need.GPU {
				options = append(options, []int{device})
			}
		}
		for _, devices := range options {
			x.dryRun(func(take func(*Demand, Choice)) {
				take(d, Choice{Host: h, GPUs: devices})
				fits = fits || fitsSomehow(x, members[1:])
			})
		}
	}
	return fits
}

func TestArrangeAgreesWithTryingEverything(t *testing.T) {
	found := 0
	const cases = 1500
	for seed := range uint64(cases) {
		r := rand.New(rand.NewPCG(seed, 9))
		x := NewIndex()
		x.Configure(api.Settings{Planner: oneOf(r, api.LeastTasks, api.LeastTasks, api.FirstFit)})
		for i := range 2 + r.IntN(2) {
			h := fleet.NewHost(api.Host{
				ID: fmt.Sprint("h", i), Cluster: oneOf(r, "x", "y"), Tags: oneOf(r, nil, []string{"ssd"}), MaxTasks: oneOf(r, 0, 0, 3),
				Capacity: api.Resources{api.CPU: oneOf[api.Quantity](r, 6, 6, 8) * api.Core, api.GPU: 2 * api.Device, "seat": 2},
			})
			x.Update(h)
			if r.IntN(4) == 0 {
				x.Take(h, fleet.Claim{Task: "other", Context: "other", Exclusivity: api.Shared, Need: fleet.Amounts{CPU: api.Core, GPU: 300}, GPUs: []int{1}})
			}
		}
		var tasks []api.Task
		for len(tasks) < 5 {
			task := api.Task{
				Tags: oneOf(r, nil, nil, nil, nil, []string{"ssd"}), Exclusivity: oneOf(r, "", "", "", "", "", "", api.ContextExclusive, api.Exclusive),
				Resources: api.Resources{
					api.CPU: oneOf[api.Quantity](r, 1, 2, 3, 4) * api.Core, api.GPU: oneOf[api.Quantity](r, 0, 300, 400, 700, 1000), "seat": oneOf[api.Quantity](r, 0, 0, 1),
				},
			}
			tasks = append(tasks, slices.Repeat([]api.Task{task}, 1+r.IntN(2))...)
		}
		members := gangOf(x, tasks)
		got := x.Arrange(members, nil)
		if want := fitsSomehow(x, members); got.GaveUp || (got.Choices != nil) != want {
			t.Fatalf("seed %d: the search gave %+v, and trying everything %t", seed, got, want)
		}
		x.dryRun(func(take func(*Demand, Choice)) {
			for i, choice := range got.Choices {
				onDevices := *members[i]
				onDevices.GPUs = choice.GPUs
				if !Fits(choice.Host, &onDevices) {
					t.Fatalf("seed %d: %s does not fit where it was put", seed, onDevices.Task)
				}
				take(members[i], choice)
			}
		})
		if got.Choices != nil {
			found++
		}
	}
	if found < cases/10 || found > cases*9/10 {
		t.Errorf("%d of %d gangs fit, which tests one answer too little", found, cases)
	}
}

func likeHosts(n int, cpu api.Quantity) (hosts []api.Host) {
	for i := range n {
		hosts = append(hosts, api.Host{ID: fmt.Sprintf("h%04d", i), Capacity: api.Resources{api.CPU: cpu}})
	}
	return hosts
}

func asking(n int, cpu api.Quantity) []api.Task {
	return slices.Repeat([]api.Task{{Resources: api.Resources{api.CPU: cpu}}}, n)
}

func TestLargeGangsOfFewShapesAreDecided(t *testing.T) {
	x := indexOf(likeHosts(400, 8*api.Core)...)
	tight := slices.Concat(asking(400, 4*api.Core), asking(400, 3*api.Core), asking(200, 2*api.Core))
	if got := x.Arrange(gangOf(x, tight), nil); got.Choices == nil {
		t.Errorf("a gang that fills the pool gave %+v", got)
	}
	withChief := slices.Concat(asking(400, 7*api.Core), asking(1, 2*api.Core))
	if got := x.Arrange(gangOf(x, withChief), nil); got.Choices != nil || got.GaveUp {
		t.Errorf("a gang with no room for its last gave %+v", got)
	}
}

func TestASearchSaysThatItMetItsBound(t *testing.T) {
	// Every request is even and every host odd, so the last thousandth of each host is of no use. Only trying shows that.
	x := indexOf(likeHosts(10, 10_001)...)
	var tasks []api.Task
	left := api.Quantity(10*10_000 + 2)
	for i := range api.Quantity(39) {
		tasks = append(tasks, asking(1, 2000+26*i)...)
		left -= 2000 + 26*i
	}
	members := gangOf(x, append(tasks, asking(1, left)...))
	if got := x.Arrange(members, nil); !got.GaveUp || got.Steps > maxSearchSteps+100 {
		t.Errorf("got %+v", got)
	}
	if advice, sure := x.GangAdvice(members); sure || !strings.Contains(advice, "met its bound") {
		t.Errorf("the advice is %q", advice)
	}
}

func TestSelectGangSearchesOnlyWhereThePlannerCanMiss(t *testing.T) {
	x := indexOf(likeHosts(2, 8*api.Core)...)
	mixed := gangOf(x, slices.Concat(asking(2, 4*api.Core), asking(2, 3*api.Core), asking(1, 2*api.Core)))
	if got := x.SelectGang(Gang{Members: mixed}); len(got.Choices) != len(mixed) || got.Choices[0].Why.Code != activity.Gang {
		t.Errorf("a gang that only a search can place gave %+v", got)
	}
	got, why := x.SelectGangOrDiagnose(Gang{Name: "g", Members: gangOf(x, asking(3, 5*api.Core))})
	if got.Choices != nil || got.Steps != 0 {
		t.Errorf("like members that do not fit gave %+v", got)
	}
	if !strings.HasPrefix(why.Summary, "gang g starts whole, and 2 of its 3 members fit. Counting that room as taken, for m2, ") {
		t.Errorf("the refusal is %q", why.Summary)
	}
	for _, h := range x.Hosts() {
		if h.Tasks() > 0 {
			t.Errorf("%s is left with %d tasks", h.ID(), h.Tasks())
		}
	}
}

func TestTheSearchUsesAReservedHostOnlyIfItMay(t *testing.T) {
	x := indexOf(likeHosts(1, 8*api.Core)...)
	h := x.Hosts()[0]
	h.ReservedFor = "leader"
	x.Update(h)
	g := Gang{Members: gangOf(x, asking(2, api.Core)), AlwaysSearch: true}
	if got := x.SelectGang(g); got.Choices != nil {
		t.Errorf("without permission the gang got %+v", got)
	}
	g.MayUseReserved = func(*fleet.Host, *Demand) activity.Code { return activity.Reservation }
	if got := x.SelectGang(g); len(got.Choices) != 2 || got.Choices[1].Why.Code != activity.Reservation {
		t.Errorf("with permission the gang got %+v", got)
	}
}
