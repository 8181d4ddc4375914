package selection_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/selection"
)

// twoHosts returns hosts a and b, of two cores and two GPUs, with some tasks placed.
func twoHosts(t *testing.T, tasks ...api.Task) *selection.Pool {
	t.Helper()
	capacity := api.Resources{api.CPU: 2 * api.Core, api.GPU: 2 * api.Device}
	pool, err := selection.NewPool([]api.Host{{ID: "a", Capacity: capacity}, {ID: "b", Capacity: capacity}}, api.Settings{})
	for i := 0; i < len(tasks) && err == nil; i++ {
		_, err = pool.Place(tasks[i], "ann")
	}
	if err != nil {
		t.Fatal(err)
	}
	return pool
}

func TestBadInputIsNamedAndChangesNothing(t *testing.T) {
	pool := twoHosts(t, api.Task{ID: "there"})
	before := pool.Hosts()
	place := func(task api.Task) error { _, err := pool.Place(task, "ann"); return err }
	_, twice := pool.PlaceGang("g", []api.Task{{ID: "m"}, {ID: "m"}}, "ann")
	_, twins := selection.NewPool([]api.Host{{ID: "a"}, {ID: "a"}}, api.Settings{})
	_, settings := selection.NewPool(nil, api.Settings{Planner: "best"})
	for want, err := range map[string]error{
		"needs an id":       place(api.Task{}),
		"on host a already": place(api.Task{ID: "there"}),
		"is an array":       place(api.Task{ID: "x", Count: 2}),
		"resources.gpu":     place(api.Task{ID: "x", Resources: api.Resources{api.GPU: 1500}}),
		"resources.cpu":     place(api.Task{ID: "x", Resources: api.Resources{api.CPU: -1}}),
		"number of cores":   place(api.Task{ID: "x", DedicatedCores: true, Resources: api.Resources{api.CPU: 0}}),
		`task "m" twice`:    twice,
		"on no host":        pool.Release("x"),
		"hosts[1].id":       twins,
		"settings.planner":  settings,
	} {
		if _, noFit := errors.AsType[*selection.NoFitError](err); err == nil || noFit || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if diff := cmp.Diff(before, pool.Hosts()); diff != "" {
		t.Error(diff)
	}
}

func TestAGangIsPlacedWholeOrNotAtAll(t *testing.T) {
	pool := twoHosts(t, api.Task{ID: "other"})
	before, members := pool.Hosts(), []api.Task{{ID: "m0"}, {ID: "m1", Exclusivity: api.Exclusive}, {ID: "m2"}}
	_, err := pool.PlaceGang("g", members, "ann")
	if why, ok := errors.AsType[*selection.NoFitError](err); !ok || why.Reasons[0].Code != activity.Gang {
		t.Fatalf("a gang that does not fit gave %v", err)
	}
	if diff := cmp.Diff(before, pool.Hosts()); diff != "" {
		t.Error(diff)
	}
	if err := pool.Release("other"); err != nil {
		t.Fatal(err)
	}
	placed, err := pool.PlaceGang("g", members, "ann")
	if err != nil || placed[1].Task != "m1" || placed[0].Host != placed[2].Host || placed[0].Host == placed[1].Host {
		t.Errorf("got %+v, %v", placed, err)
	}
}

func TestTheSolverSeesWhatTasksHold(t *testing.T) {
	hosts := twoHosts(t,
		api.Task{ID: "share", Resources: api.Resources{api.GPU: api.Device / 4}},
		api.Task{ID: "alone", Exclusivity: api.ContextExclusive},
	).SolverHosts()
	if a := hosts[0]; a.Fixed[api.GPU] != api.Device || a.Fixed[api.CPU] != api.Core || a.FixedTasks != 1 || a.Closed != "" {
		t.Errorf("the host with a shared device is %+v", a)
	}
	if b := hosts[1]; b.Closed != activity.HeldByContext {
		t.Errorf("the held host is %+v", b)
	}
}

func TestAHoldAdmitsOnlyItsOwnersTasks(t *testing.T) {
	pool := twoHosts(t, api.Task{ID: "x", Exclusivity: api.Exclusive}, api.Task{ID: "y", Context: "bench", Exclusivity: api.ContextExclusive})
	_, err := pool.Place(api.Task{ID: "theirs", Context: "bench"}, "bob")
	if why, ok := errors.AsType[*selection.NoFitError](err); !ok || !strings.Contains(why.Summary, "1 held by another context") {
		t.Errorf("another owner's task gave %v", err)
	}
	if _, err := pool.Place(api.Task{ID: "mine", Context: "bench"}, "ann"); err != nil {
		t.Error(err)
	}
}

func TestAGangIsPlacedIfAnyArrangementFits(t *testing.T) {
	gang := func(gpus ...api.Quantity) ([]selection.Placement, error) {
		capacity := api.Resources{api.CPU: 8 * api.Core, api.GPU: 8 * api.Device}
		pool, err := selection.NewPool([]api.Host{{ID: "a", Capacity: capacity}, {ID: "b", Capacity: capacity}}, api.Settings{})
		if err != nil {
			t.Fatal(err)
		}
		var members []api.Task
		for rank, n := range gpus {
			members = append(members, api.Task{ID: api.MemberID("m", rank), Resources: api.Resources{api.GPU: n * api.Device}})
		}
		return pool.PlaceGang("g", members, "ann")
	}
	if placed, err := gang(3, 4, 2, 4, 3); err != nil || placed[1].Host != placed[3].Host || len(placed[2].GPUs) != 2 {
		t.Errorf("got %+v, %v", placed, err)
	}
	_, err := gang(5, 5, 4)
	if why, ok := errors.AsType[*selection.NoFitError](err); !ok || why.WaitingHelps || strings.Contains(why.Summary, "can help") {
		t.Errorf("a gang that never fits gave %v", err)
	}
}
