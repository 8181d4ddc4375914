package e2e

import (
	"cmp"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
	"github.com/billet-sched/billet/tests/pids"
)

func TestWriterPausedAsItHandsOnATopRole(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{})
	c.Deploy(c.ScriptedService("db", 1, 1))
	first := c.AwaitSettled("db").Leaders()[0]

	// All that the writer waits for is the leader's report that it has stepped down.
	stepDown := c.Stall("role", first.Host)
	from := len(c.Marks())
	c.Drain(first.Host)
	c.AwaitReplicaMark(from, "to-"+harness.Follower, first.Host)
	pausedWriter := c.Writer()
	pausedWriter.Pause()
	stepDown()

	// Its successor hands the role on, and then on again, so the paused writer's choice is stale.
	c.Writer()
	second := c.AwaitSettled("db").Leaders()[0]
	c.Retry(func() error { return c.Client.Undrain(c.Context(), first.Host) })
	c.Drain(second.Host)
	before := c.AwaitSettled("db")
	events := len(c.EventsSince(0))
	marks := len(c.Marks())

	resumeDeposed(t, pausedWriter)
	if late := c.EventsSince(events).OfKind(api.EventRoleChanged, api.EventReplicaAdded, api.EventReplicaStopping); len(late) > 0 {
		t.Errorf("the deposed writer has decided %+v", late)
	}
	if after := c.AwaitSettled("db"); after.String() != before.String() || len(c.Marks()) > marks {
		t.Errorf("the replicas were\n%sand are\n%swith the marks %+v", before, after, c.Marks()[marks:])
	}
	if third := before.Leaders()[0]; first.Epoch >= second.Epoch || second.Epoch >= third.Epoch {
		t.Errorf("the leaders were\n%s", harness.Replicas{first, second, third})
	}
	c.CheckOneLeader()
}

func TestOversizedReplicaNeverBounces(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true})
	big := c.ScriptedService("big", 1, 0)
	small := c.ScriptedService("small", 4, 0)
	// At first it fills any host far beyond the others. Then it grows to fit none.
	for _, size := range []api.Quantity{harness.CoresPerHost*api.Core - 100, harness.CoresPerHost*api.Core + 1000} {
		big.Resources = api.Resources{api.CPU: size}
		c.Deploy(big, small)
		c.AwaitReplicas("big", "it ready", func(all harness.Replicas) bool { return len(all.InState(api.ReplicaReady)) == 1 })
		plan, err := c.Client.WaitRebalance(c.Context(), nil)
		expect.NoError(t, err)
		before := append(c.Replicas("big"), c.AwaitSettled("small")...)
		for range 20 {
			expect.NoError(t, c.Client.Rebalance(c.Context()))
			plan, err = c.Client.WaitRebalance(c.Context(), nil)
			if err != nil || plan.Planned > 0 {
				t.Fatalf("with nothing changed, the plan is %+v: %v", plan, err)
			}
		}
		if after := append(c.Replicas("big"), c.AwaitSettled("small")...); after.Placement() != before.Placement() {
			t.Errorf("the replicas were\n%sand are\n%s", before, after)
		}
		explained := strings.Contains(plan.Summary, "big/0") || len(plan.Unplaced) == 1 && plan.Unplaced[0].Stays == before[0].Host
		if plan.After.PeakHost != before[0].Host || !explained {
			t.Errorf("the imbalance on %s is not put down to big/0: %+v", before[0].Host, plan)
		}
	}
	if starts := c.Marks().Where("start", "big/0"); len(starts) != 1 || !starts[0].Alive() {
		t.Errorf("the big replica's starts are %+v", starts)
	}
}

func TestEveryZoneKeepsAReadyReplicaThroughAStalledMove(t *testing.T) {
	t.Parallel()
	// The replica that moves is placed first, so that it leads and its move has every step.
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	db := c.ScriptedService("db", 1, 2)
	db.Spread = api.SpreadZone
	c.Deploy(db)
	old := c.AwaitReplicaMark(0, "ready", "h1")
	c.AddAgent()
	c.AddAgent()
	c.AwaitSettled("db")
	c.AwaitHost(c.AddAgent("--zone", "h1"), api.HostUp)
	c.AwaitSettled("db")
	events := len(c.EventsSince(0))
	from := len(c.Marks())

	zones := map[string]string{"h1": "h1", "h2": "h2", "h3": "h3", "h4": "h1"}
	checkZones := func(step string) {
		t.Helper()
		// If the pool were to skip the stalled step, a new plan would show it.
		expect.NoError(t, c.Client.Rebalance(c.Context()))
		expect.Eventually(t, func() error {
			plan, err := c.Client.RebalanceStatus(c.Context())
			return expect.That(err == nil && !plan.Solving, "no plan is made: %v", err)
		})
		all := c.Replicas("db")
		served := map[string]bool{}
		for _, r := range all.InState(api.ReplicaReady) {
			served[zones[r.Host]] = served[zones[r.Host]] || c.AwaitReplicaMark(0, "ready", r.Host).Alive()
		}
		if !served["h1"] || !served["h2"] || !served["h3"] {
			t.Errorf("while %s, the replicas are\n%s", step, all)
		}
	}
	ready := c.Stall("ready", "h4")
	stepDown := c.Stall("role", "h1")
	stepUp := c.Stall("role", "h2", "h3", "h4")
	stop := c.Stall("stop", "h1")
	c.Drain("h1")
	c.AwaitReplicaMark(from, "start", "h4")
	checkZones("the new replica starts")
	ready()
	c.AwaitReplicaMark(from, "to-"+harness.Follower, "h1")
	checkZones("the old replica steps down")
	stepDown()
	c.AwaitReplicaMark(from, "to-"+harness.Leader, "h2", "h3", "h4")
	checkZones("the next leader steps up")
	stepUp()
	term := c.AwaitReplicaMark(from, "term", "h1")
	checkZones("the old replica stops")
	stop()

	if after := c.AwaitSettled("db"); len(after.OnHost("h4")) != 1 || old.Alive() {
		t.Errorf("the old replica is alive: %t, and the replicas are\n%s", old.Alive(), after)
	}
	if terms := c.Marks().Where("term", "db/0"); len(terms) != 1 || term.Order < c.AwaitReplicaMark(from, "ready", "h4").Order {
		t.Errorf("want only the old replica stopped, after its successor was ready: %+v", c.Marks()[from:])
	}
	h := c.EventsSince(events).OfKind(api.EventReplicaAdded, api.EventReplicaDropped)
	if len(h) != 2 || h[0].Host != "h4" || h[1].Host != "h1" {
		t.Errorf("want one replica added and one dropped: %+v", h)
	}
	c.CheckOneLeader()
}

func TestDrainOfAServicesOnlyReplica(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	c.Deploy(c.ScriptedService("solo", 1, 0))
	c.AwaitSettled("solo")
	c.AwaitHost(c.AddAgent(), api.HostUp)

	// With room, the replacement is ready before the original stops.
	if out := c.Billet("drain", "h1"); out.Code != 0 {
		t.Fatalf("billet drain gives %+v", out)
	}
	replacement := c.AwaitReplicaMark(0, "ready", "h2")
	if c.AwaitReplicaMark(0, "term", "h1").Order < replacement.Order {
		t.Errorf("the original stopped first: %+v", c.Marks())
	}
	c.AwaitSettled("solo")

	// Without, it is named and kept. The drains outlast a restart of the pool.
	c.Drain("h2")
	c.Server.Stop()
	c.Server.Start()
	expect.Eventually(t, func() error {
		var status api.DrainStatus
		out := c.Billet("drain", "h2", "--detach", "-o", "json")
		err := json.Unmarshal([]byte(out.Stdout), &status)
		return expect.That(err == nil && len(status.Left) == 1 && status.Left[0].Name == "solo/0" && status.Left[0].Blocked &&
			strings.Contains(status.Left[0].Detail, "drain"), "billet drain gives %+v", out)
	})
	if !replacement.Alive() {
		t.Fatal("the only replica was stopped with nowhere to go")
	}

	// It is kept until the deadline, and no longer.
	out := c.Billet("drain", "h2", "--deadline", "500ms", "-o", "json")
	var status api.DrainStatus
	err := json.Unmarshal([]byte(out.Stdout), &status)
	if err != nil || out.Code != 0 || status.Deadline == nil || replacement.Alive() {
		t.Fatalf("billet drain gives %+v, and the replica is alive: %t", out, replacement.Alive())
	}
	if stops := c.EventsSince(0).OfKind(api.EventReplicaStopping); len(stops) != 2 || stops[1].Time.Before(*status.Deadline) {
		t.Errorf("the deadline was %s, and the stops are %+v", status.Deadline, stops)
	}

	c.Retry(func() error { return c.Client.Undrain(c.Context(), "h1") })
	if back := c.AwaitSettled("solo"); back[0].Host != "h1" {
		t.Errorf("with h1 back in service, the replicas are\n%s", back)
	}
	c.CheckOneLeader()
}

func TestHostThatRestartsWithinTheDelayGetsItsReplicasBack(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, WorkerFlags: []string{"--host-timeout", "2s"}})
	db := c.ScriptedService("db", 3, 1)
	db.Delay = api.Duration(time.Hour)
	c.Deploy(db)
	before := c.AwaitSettled("db")
	victim := before.Leaders()[0].Host
	events := len(c.EventsSince(0))

	c.KillHost(victim)
	c.AwaitReplicas("db", "the lost host's replicas offline, and their partitions led from elsewhere", func(all harness.Replicas) bool {
		return len(all.OnHost(victim).InState(api.ReplicaOffline)) == len(before.OnHost(victim)) &&
			len(all.Leaders().InState(api.ReplicaReady)) == db.Partitions
	})
	from := len(c.Marks())
	c.Agents[victim].Start()
	c.AwaitHost(victim, api.HostUp)

	if after := c.AwaitSettled("db"); after.Placement() != before.Placement() {
		t.Errorf("the replicas were\n%sand are\n%s", before, after)
	}
	if moves := c.EventsSince(events).OfKind(api.EventReplicaAdded, api.EventReplicaDropped); len(moves) > 0 {
		t.Errorf("replicas have moved: %+v", moves)
	}
	// What the host remembers must not make a second leader.
	latest := slices.MaxFunc(before, func(a, b api.ReplicaStatus) int { return cmp.Compare(a.Epoch, b.Epoch) })
	for _, m := range c.Marks()[from:] {
		if m.Word == "to-"+harness.Leader && uint64(m.Attempt) <= latest.Epoch {
			t.Errorf("a replica leads under an epoch from before the loss: %+v", m)
		}
	}
}

func TestRollout(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true})
	db := c.ScriptedService("db", 3, 1)
	c.Deploy(db)
	before := c.AwaitSettled("db")
	events := len(c.EventsSince(0))
	from := len(c.Marks())

	db.Env = map[string]string{"VERSION": "2"}
	c.Deploy(db)
	after := c.AwaitSettled("db")
	if after.Placement() != before.Placement() || slices.ContainsFunc(after, func(r api.ReplicaStatus) bool {
		return r.Version != 2
	}) {
		t.Errorf("the replicas were\n%sand are\n%s", before, after)
	}
	// A replica is down from being asked to stop until it is ready again.
	down := map[string]bool{}
	restarts := map[string][]string{}
	for _, m := range c.Marks()[from:] {
		switch m.Word {
		case "term":
			if down[m.Task] || len(down) == api.DefaultRollout {
				t.Errorf("%+v is stopped while %v are down", m, down)
			}
			down[m.Task] = true
			restarts[m.Task] = append(restarts[m.Task], m.Host)
		case "ready":
			delete(down, m.Task)
		}
	}
	for _, led := range before.Leaders() {
		if hosts := restarts[harness.PartitionName(led)]; len(hosts) != 2 || hosts[1] != led.Host {
			t.Errorf("%s was led from %s, and restarted on %v", harness.PartitionName(led), led.Host, hosts)
		}
	}
	for _, e := range c.EventsSince(events).OfKind(api.EventReplicaUpdated) {
		if e.Role == harness.Leader {
			t.Errorf("a leader is restarted with its role: %+v", e)
		}
	}

	// A version that never gets ready stalls, with every leader still serving.
	db.Env = map[string]string{"BROKEN": "yes"}
	from = len(c.Marks())
	c.Deploy(db)
	expect.Eventually(t, func() error {
		starts := slices.DeleteFunc(c.Marks()[from:], func(m harness.Mark) bool { return m.Word != "start" })
		return expect.That(len(starts) >= api.DefaultRollout, "only %d replicas have restarted", len(starts))
	})
	expect.NoError(t, c.Client.Rebalance(c.Context()))
	_, err := c.Client.WaitRebalance(c.Context(), nil)
	expect.NoError(t, err)
	stalled := c.Replicas("db")
	if len(stalled.InState(api.ReplicaReady)) != len(before)-api.DefaultRollout ||
		len(stalled.Leaders().InState(api.ReplicaReady)) != db.Partitions {
		t.Errorf("under a broken version, the replicas are\n%s", stalled)
	}
	db.Env = nil
	c.Deploy(db)
	c.AwaitSettled("db")
	c.CheckOneLeader()
}

func TestScalingRestartsNoCommand(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, WorkerFlags: []string{"--host-timeout", "1m"}})
	c.Deploy(api.Service{
		Name: "db", Partitions: 2, OnRoleChange: []string{"false"},
		Command: []string{"sh", "-c", `echo $BILLET_PARTITIONS >>"$0/db-$BILLET_PARTITION"; : >up.` + pids.Self + `; exec sleep 600`, c.Dir},
		Ready:   []string{"sh", "-c", "test -e up." + pids.Of("$BILLET_PID")},
	})
	c.AwaitSettled("db")
	expect.NoError(t, c.Client.Scale(c.Context(), api.Scale{Service: "db", Partitions: 3}))
	c.AwaitSettled("db")
	for partition, want := range map[string]string{"0": "2\n", "1": "2\n", "2": "3\n"} {
		if got, err := os.ReadFile(c.Path("db-" + partition)); err != nil || string(got) != want {
			t.Errorf("db/%s has noted %q, want %q: %v", partition, got, want, err)
		}
	}
}
