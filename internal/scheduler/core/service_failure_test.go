package core

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/pkg/api"
)

// These cases have too many replicas to read well as stories.

func led(name string, partitions int, command string) api.Service {
	return api.Service{
		Name: name, Partitions: partitions, Command: []string{command}, Resources: api.Resources{api.CPU: api.Core},
		Roles: []api.Role{{Name: "leader", Count: 1}, {Name: "follower", Count: 1}},
	}
}

func troubled(t *testing.T, cpu api.Quantity, services ...api.Service) *world {
	w := newWorld(t.Fatalf)
	for _, id := range []string{"a", "b", "c"} {
		w.join(api.Host{ID: id, Capacity: api.Resources{api.CPU: cpu * api.Core}})
	}
	w.serve(services...)
	return w
}

func (w *world) serve(services ...api.Service) {
	w.submitDocument("ann", api.Document{Services: services})
	w.quiesce()
}

func (w *world) request(r protocol.ControlRequest) {
	w.control(Control{Sender: "ann", Request: r})
	w.quiesce()
}

func (w *world) breakHosts(ids ...string) {
	for _, id := range ids {
		w.agent(id).broken["*"], w.agent(id).dirty = true, true
	}
	w.quiesce()
}

func (w *world) wantSettled(name string, want bool) {
	if status, _ := w.writer.Service(name); status.Settled != want {
		w.fatalf("%+v", status)
	}
}

func anyReplica(v *service.Service, match func(*service.Replica) bool) bool {
	return slices.ContainsFunc(v.Partitions(), func(p *service.Partition) bool { return p.Any(match) })
}

func TestBrokenServiceHoldsUpNoDrain(t *testing.T) {
	w := troubled(t, 40, led("bad", 12, "broken"), led("good", 6, "run"))
	w.request(protocol.ControlRequest{Drain: &protocol.Drain{Host: "a"}})
	if left, _ := w.writer.Drain("a"); left.Replicas > 0 {
		t.Fatalf("%+v", left)
	}
	w.wantSettled("good", true)
}

func TestBrokenHostCanBeDrained(t *testing.T) {
	w := troubled(t, 40, led("db", 12, "run"))
	w.breakHosts("a")
	w.request(protocol.ControlRequest{Rebalance: true})
	w.request(protocol.ControlRequest{Drain: &protocol.Drain{Host: "a"}})
	w.wantSettled("db", true)
}

func TestStalledMovesHoldUpNoRecovery(t *testing.T) {
	w := troubled(t, 40, led("db", 12, "run"))
	w.request(protocol.ControlRequest{Settings: &api.Settings{Rebalance: api.Rebalance{MovesPerPool: 2}}})
	w.agent("d").broken["*"] = true
	w.join(api.Host{ID: "d", Capacity: api.Resources{api.CPU: 40 * api.Core}})
	w.quiesce()
	w.silent["a"] = true
	w.pass(12*time.Second, false)
	w.quiesce()
	if !anyReplica(w.writer.replicated.Services.Get("db"), func(r *service.Replica) bool { return r.Predecessor() != nil }) ||
		!anyReplica(w.writer.replicated.Services.Get("db"), func(r *service.Replica) bool {
			return r.Predecessor() == nil && r.Added().After(w.writer.replicated.Hosts.Get("a").LostAt())
		}) {
		t.Fatal("want moves that stall, and replacements that have begun beside them")
	}
}

func TestScalingDownKeepsWhatWorks(t *testing.T) {
	w := troubled(t, 40, api.Service{Name: "web", Partitions: 3, Replicas: 3, Command: []string{"run"}})
	w.breakHosts("a", "b")
	w.request(protocol.ControlRequest{Scale: &api.Scale{Service: "web", Replicas: 2}})
	if status, _ := w.writer.Service("web"); status.Placed != 6 || status.Ready != 3 {
		t.Fatalf("%+v", status)
	}
}

func TestScalingToTheTopRoleAlone(t *testing.T) {
	w := troubled(t, 40, led("db", 3, "run"))
	w.request(protocol.ControlRequest{Scale: &api.Scale{Service: "db", Replicas: 1}})
	w.wantSettled("db", true)
}

func TestRemedyReachesReplicasThatAreStuckStarting(t *testing.T) {
	w := troubled(t, 40, led("db", 1, "run"))
	for _, r := range w.writer.replicated.Services.Get("db").Partitions()[0].Replicas() {
		stuck := protocol.ReplicaReport{Key: r.Key(), State: api.ReplicaStarting, Epoch: r.Epoch(), Version: r.Version()}
		w.control(Control{Sender: r.Host().ID(), Replicas: []protocol.ReplicaReport{stuck}})
	}
	w.serve(led("db", 1, "mended"))
	w.wantSettled("db", true)
}

func TestReadyReportFromBeforeALossDoesNotCount(t *testing.T) {
	w := newWorld(t.Fatalf)
	for _, id := range []string{"a", "b"} {
		w.join(api.Host{ID: id, Capacity: api.Resources{api.CPU: api.Core}, Features: protocol.AgentFeatures()})
	}
	db := led("db", 1, "run")
	db.Ready, db.Delay = []string{"ping"}, api.Duration(time.Hour)
	w.serve(db)
	r := w.writer.replicated.Services.Get("db").Partitions()[0].Find(func(r *service.Replica) bool { return !r.Top() })
	id := r.Host().ID()
	inFlight := protocol.ReplicaReport{Key: r.Key(), State: api.ReplicaReady, Epoch: r.Epoch(), Version: r.Version(), AsOf: r.Host().OrderNumber()}

	w.silent[id] = true
	w.pass(20*time.Second, false)
	w.silent[id], w.agent(id).slow = false, true
	w.pass(5*time.Second, false)
	w.control(Control{Sender: id, Replicas: []protocol.ReplicaReport{inFlight}})
	w.quiesce()
	if r.Host().Lost || r.Ready() || r.InSync() {
		t.Fatalf("the replica is %s, with %q data", r.State(), r.Data())
	}
	w.agent(id).slow = false
	w.quiesce()
	w.wantSettled("db", true)
}

func TestGrowthPastTheHostsIsNotSettled(t *testing.T) {
	db := led("db", 3, "run")
	w := troubled(t, 4, db)
	db.Resources = api.Resources{api.CPU: 3 * api.Core}
	w.serve(db)
	w.wantSettled("db", false)
	w.request(protocol.ControlRequest{Scale: &api.Scale{Service: "db", Partitions: 1}})
	w.wantSettled("db", true)
}

func TestPlanForAChangedServiceIsDiscarded(t *testing.T) {
	w := troubled(t, 40)
	w.submitDocument("ann", api.Document{Services: []api.Service{led("db", 3, "run")}})
	job := w.writer.NextJob(w.now)
	result, err := job.Solve(context.Background())
	renamed := led("db", 3, "run")
	renamed.Roles[1].Name = "backup"
	w.submitDocument("ann", api.Document{Services: []api.Service{renamed}})
	w.step(func(s *State) { s.Solved(job, result, err) })
	w.quiesce()
	w.wantSettled("db", true)
}

func TestFailedSolveIsShown(t *testing.T) {
	w := troubled(t, 40)
	w.submitDocument("ann", api.Document{Services: []api.Service{led("db", 3, "run")}})
	job := w.writer.NextJob(w.now)
	result, _ := job.Solve(context.Background())
	result.Moves = nil
	w.step(func(s *State) { s.Solved(job, result, errors.New("out of range")) })
	why, _ := w.writer.Why("db")
	if _, err := w.writer.Rebalance(); err == nil || !strings.Contains(why.Summary, "out of range") {
		t.Fatal(err, why.Summary)
	}
}

func TestUpdatesThatAreRefused(t *testing.T) {
	swapped, huge := led("db", 1, "run"), led("other", 4000, "run")
	swapped.Roles[0].Name, swapped.Roles[1].Name = "follower", "leader"
	huge.Resources = api.Resources{api.Memory: 1 << 50}
	for want, service := range map[string]api.Service{"cannot become the top role": swapped, "than can be counted": huge} {
		w := troubled(t, 40, led("db", 1, "run"))
		w.serve(service)
		if last := w.events[len(w.events)-1]; last.Kind != api.EventRejected || !strings.Contains(last.Reason, want) {
			t.Errorf("%s: %+v", want, last)
		}
	}
}
