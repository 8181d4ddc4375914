package core

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/pkg/api"
)

// drawService keeps the size of a replica, and the count of the top role, with the name.
func drawService(t *rapid.T) api.Service {
	n := rapid.IntRange(0, 2).Draw(t, "service")
	v := api.Service{
		Name: fmt.Sprint("s", n), Partitions: rapid.IntRange(1, 4).Draw(t, "partitions"), Command: []string{"run", pick(t, "version", "1", "1", "2")},
		Resources: api.Resources{api.CPU: api.Quantity(300 + 200*n)}, Delay: api.Duration(pick(t, "delay", 0, 20*time.Second)),
		Spread: []api.Spread{api.SpreadZone, "", ""}[n],
	}
	switch pick(t, "roles", 0, 0, 1, 2, 3) {
	case 0:
		v.Roles = []api.Role{{Name: "leader", Count: 1}, {Name: "follower", Count: pick(t, "followers", 1, 2, 0)}}
	case 1:
		v.Roles = []api.Role{{Name: "owner", Count: 1}}
	case 2:
		v.Roles = []api.Role{{Name: "leader", Count: 1}, {Name: "follower", Count: 1}, {Name: "backup", Count: 1}}
	default:
		v.Replicas = 2
	}
	v.OnTotalLoss = pick(t, "on total loss", "", "", "", api.WaitForCopy, api.ReplaceCopies)
	return v
}

func serviceHost(n int) api.Host {
	return api.Host{ID: fmt.Sprint("h", n), Zone: fmt.Sprint("z", n%3), Capacity: api.Resources{api.CPU: api.Quantity(3+n) * api.Core}}
}

// TestServiceInvariants drives services at random, with agents that lag, and checks
// every commit. It then heals the pool and demands that everything settles.
func TestServiceInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, twin := newTwins(t.Fatalf)
		data := newDataModel(w)
		w.afterStep = func() {
			checkReplicas(t, w)
			data.check(t)
		}
		both := func(act func(*world)) { act(w); act(twin) }
		request := func(r protocol.ControlRequest) {
			both(func(w *world) { w.control(Control{Sender: "ann", Request: r}) })
		}
		for n := range 3 {
			both(func(w *world) { w.join(serviceHost(n)) })
		}
		request(protocol.ControlRequest{Settings: &api.Settings{Rebalance: api.Rebalance{MovesPerHost: 1, MovesPerPool: 3, MoveTimeout: api.Duration(25 * time.Second)}}})
		someHost := func() string { return pick(t, "host", w.hostOrder...) }
		tasks, wipes := 0, 0
		act := func(*rapid.T) { id := someHost(); both(func(w *world) { w.act(id) }) }
		solve := func(*rapid.T) { both(func(w *world) { w.solve() }) }
		t.Repeat(map[string]func(*rapid.T){
			"act": act, "act more": act, "solve": solve, "solve more": solve,
			"rest": func(*rapid.T) { both((*world).quiesce) },
			"join": func(t *rapid.T) {
				h := serviceHost(rapid.IntRange(0, 5).Draw(t, "n"))
				both(func(w *world) { w.join(h) })
			},
			"delete": func(t *rapid.T) { request(protocol.ControlRequest{Delete: pick(t, "name", "s0", "none", "none")}) },
			"serve": func(t *rapid.T) {
				v := drawService(t)
				both(func(w *world) { w.submitDocument("ann", api.Document{Services: []api.Service{v}}) })
			},
			"task": func(t *rapid.T) {
				tasks++
				task := api.Task{ID: fmt.Sprint("t", tasks), Exclusivity: pick(t, "exclusivity", api.Shared, api.Exclusive)}
				both(func(w *world) { w.submit("ann", task) })
			},
			"drain": func(t *rapid.T) {
				request(protocol.ControlRequest{Drain: &protocol.Drain{Host: someHost(), Undo: rapid.Bool().Draw(t, "undo"), Within: pick(t, "within", nil, new(5*time.Second))}})
			},
			"break": func(*rapid.T) {
				id := someHost()
				both(func(w *world) { a := w.agent(id); a.broken["*"], a.dirty = !a.broken["*"], true })
			},
			"leave": func(*rapid.T) {
				id := someHost()
				both(func(w *world) { w.beats[id].Leaving = !w.beats[id].Leaving })
			},
			"crash": func(*rapid.T) { id := someHost(); both(func(w *world) { w.crash(id) }) },
			"wipe": func(*rapid.T) {
				id := someHost()
				wipes++
				both(func(w *world) { w.wipe(id, fmt.Sprint("directory-", wipes)) })
			},
			"accept loss": func(t *rapid.T) {
				request(protocol.ControlRequest{AcceptLoss: &protocol.AcceptLoss{Service: pick(t, "name", "s0", "s1", "s2")}})
			},
			"silence more": func(*rapid.T) {
				ids := []string{someHost(), someHost()}
				both(func(w *world) {
					w.silent[ids[0]], w.silent[ids[1]] = true, true
					w.pass(12*time.Second, false)
				})
			},
			"silence": func(*rapid.T) { id := someHost(); both(func(w *world) { w.silent[id] = !w.silent[id] }) },
			"wait": func(t *rapid.T) {
				d := pick(t, "time", time.Second, 7*time.Second, 12*time.Second)
				both(func(w *world) { w.pass(d, false) })
			},
			"takeover": func(*rapid.T) { both((*world).takeOver) },
			"":         func(t *rapid.T) { checkFollower(t, w) },
		})
		if !slices.EqualFunc(w.ledger, twin.ledger, slices.Equal) {
			t.Fatal("equal input gave different ledgers")
		}
		heal(w)
		// Only a data directory that is gone for good leaves a partition waiting.
		for range 2 * min(wipes, 1) {
			for _, name := range []string{"s0", "s1", "s2"} {
				w.control(Control{Sender: "ann", Request: protocol.ControlRequest{AcceptLoss: &protocol.AcceptLoss{Service: name}}})
			}
			heal(w)
		}
		for status := range w.writer.Services("") {
			if why, _ := w.writer.Why(status.Name); !status.Settled {
				t.Fatalf("not settled: %+v: %s", status, why.Summary)
			}
		}
		checkRoles(t, w.writer)
		checkFollower(t, w)
	})
}

func heal(w *world) {
	for n := range 6 {
		h := serviceHost(n)
		w.silent[h.ID] = false
		w.join(h)
		w.beats[h.ID].Leaving, w.agent(h.ID).broken["*"], w.agent(h.ID).dirty = false, false, true
		w.control(Control{Sender: "ann", Request: protocol.ControlRequest{Drain: &protocol.Drain{Host: h.ID, Undo: true}}})
	}
	for range 12 {
		for _, t := range w.writer.replicated.Tasks.Entries() {
			if t.Active() {
				w.control(w.reportOf(t.ID(), 0, protocol.Report{Outcome: protocol.Exited, ExitCode: new(0)}))
			} else if !t.State().Final() {
				w.control(Control{Sender: "ann", Request: protocol.ControlRequest{Cancel: []string{t.ID()}}})
			}
		}
		w.pass(3*time.Second, false)
		w.quiesce()
	}
}

// checkReplicas holds what the agents really do, and the hosts' accounts, against the rules.
func checkReplicas(t *rapid.T, w *world) {
	leaders := map[string]string{}
	for _, id := range w.hostOrder {
		for _, r := range w.agent(id).replicas {
			if name := fmt.Sprint(r.Service, "/", r.Partition); w.leads(id, r) {
				if leaders[name] != "" {
					t.Fatalf("%s is led on %s and on %s", name, leaders[name], id)
				}
				leaders[name] = id
			}
		}
	}
	moving := 0
	for _, h := range w.writer.replicated.Hosts.All() {
		id := h.ID()
		used, moves := api.Quantity(w.writer.replicated.Tasks.ActiveCount(h))*api.Core, 0
		for r := range w.writer.replicated.Services.On(h) {
			used += r.Partition().Service().Spec().Resources[api.CPU]
			moves += asInt(r.Predecessor() != nil && r.Throttled() || r.Successor() != nil && r.Successor().Throttled())
			moving += asInt(r.Predecessor() != nil && r.Throttled())
			for _, other := range r.Partition().Replicas() {
				spread := r.Partition().Service().Spec().Spread
				if other != r && (other.Host() == h || r.Stays() && other.Stays() && spread.Domain(other.Host().Spec()) == spread.Domain(h.Spec())) {
					t.Fatalf("%s is on %s and %s", r.Partition().Name(), id, other.Host().ID())
				}
			}
		}
		if used != h.Used().CPU || used > h.Capacity().CPU || h.Hold().Task != "" && h.Replicas() > 0 || moves > 1 {
			t.Fatalf("%s uses %d, its account says %d of %d, with hold %v and %d moves", id, used, h.Used().CPU, h.Capacity().CPU, h.Hold(), moves)
		}
	}
	if moving > 3 {
		t.Fatalf("%d moves are in flight", moving)
	}
}

func checkRoles(t *rapid.T, s *State) {
	for _, v := range s.replicated.Services.All() {
		for _, p := range v.Wanted() {
			for _, role := range v.Spec().AllRoles() {
				if n := p.Count(func(r *service.Replica) bool { return r.Role() == role.Name }); n != role.Count {
					t.Fatalf("%s has %d in role %s", p.Name(), n, role.Name)
				}
			}
		}
	}
}
