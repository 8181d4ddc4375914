package tests

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

func TestWriterPausedAsItHandsOnATopRole(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{})
	c.deploy(c.scripted("db", 1, 1))
	first := c.settled("db").leaders()[0]

	// All that the writer waits for is the leader's word that it has stepped down.
	stepDown := c.stall("role", first.Host)
	from := len(c.marks())
	c.drain(first.Host)
	c.awaitReplicaMark(from, "to-"+follower, first.Host)
	sleeper := c.writer()
	sleeper.pause()
	stepDown()

	// Its successor hands the role on, and then on again, so the sleeper's choice is stale.
	c.writer()
	second := c.settled("db").leaders()[0]
	c.persist(func() error { return c.client.Undrain(c.context(), first.Host) })
	c.drain(second.Host)
	before := c.settled("db")
	events, marks := len(c.eventsSince(0)), len(c.marks())

	followed := len(sleeper.logged("following"))
	sleeper.resume()
	eventually(t, func() error {
		return unless(len(sleeper.logged("following")) > followed, "the deposed writer does not follow")
	})
	if late := c.eventsSince(events).ofKind(api.EventRoleChanged, api.EventReplicaAdded, api.EventReplicaStopping); len(late) > 0 {
		t.Errorf("the deposed writer has decided %+v", late)
	}
	if after := c.settled("db"); after.String() != before.String() || len(c.marks()) > marks {
		t.Errorf("the replicas were\n%sand are\n%swith the marks %+v", before, after, c.marks()[marks:])
	}
	if third := before.leaders()[0]; first.Epoch >= second.Epoch || second.Epoch >= third.Epoch {
		t.Errorf("the leaders were\n%s", replicas{first, second, third})
	}
	c.checkOneLeader()
}

func TestOversizedReplicaNeverBounces(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true})
	big, small := c.scripted("big", 1, 0), c.scripted("small", 4, 0)
	// At first it fills any host far beyond the others. Then it grows to fit none.
	for _, size := range []api.Quantity{slotsPerHost*api.Core - 100, slotsPerHost*api.Core + 1000} {
		big.Resources = api.Resources{api.CPU: size}
		c.deploy(big, small)
		c.awaitReplicas("big", "it ready", func(all replicas) bool { return len(all.in(api.ReplicaReady)) == 1 })
		plan, err := c.client.WaitRebalance(c.context(), nil)
		must(t, err)
		before := append(c.replicas("big"), c.settled("small")...)
		for range 20 {
			must(t, c.client.Rebalance(c.context()))
			if plan, err = c.client.WaitRebalance(c.context(), nil); err != nil || plan.Planned > 0 {
				t.Fatalf("with nothing changed, the plan is %+v: %v", plan, err)
			}
		}
		if after := append(c.replicas("big"), c.settled("small")...); after.places() != before.places() {
			t.Errorf("the replicas were\n%sand are\n%s", before, after)
		}
		explained := strings.Contains(plan.Summary, "big/0") || len(plan.Unplaced) == 1 && plan.Unplaced[0].Stays == before[0].Host
		if plan.After.PeakHost != before[0].Host || !explained {
			t.Errorf("the imbalance on %s is not put down to big/0: %+v", before[0].Host, plan)
		}
	}
	if starts := c.marks().where("start", "big/0"); len(starts) != 1 || !starts[0].alive() {
		t.Errorf("the big replica's starts are %+v", starts)
	}
}

func TestEveryZoneKeepsAReadyReplicaThroughAStalledMove(t *testing.T) {
	t.Parallel()
	// The replica that moves is placed first, so that it leads and its move has every step.
	c := startCluster(t, setup{embedded: true, hosts: 1})
	db := c.scripted("db", 1, 2)
	db.Spread = api.SpreadZone
	c.deploy(db)
	old := c.awaitReplicaMark(0, "ready", "h1")
	c.addAgent()
	c.addAgent()
	c.settled("db")
	c.awaitHost(c.addAgent("--zone", "h1"), api.HostUp)
	c.settled("db")
	events, from := len(c.eventsSince(0)), len(c.marks())

	zones := map[string]string{"h1": "h1", "h2": "h2", "h3": "h3", "h4": "h1"}
	checkZones := func(step string) {
		t.Helper()
		// A pool in a hurry would take its next step when it looks again.
		must(t, c.client.Rebalance(c.context()))
		eventually(t, func() error {
			plan, err := c.client.RebalanceStatus(c.context())
			return unless(err == nil && !plan.Solving, "no plan is made: %v", err)
		})
		all, served := c.replicas("db"), map[string]bool{}
		for _, r := range all.in(api.ReplicaReady) {
			served[zones[r.Host]] = served[zones[r.Host]] || c.awaitReplicaMark(0, "ready", r.Host).alive()
		}
		if !served["h1"] || !served["h2"] || !served["h3"] {
			t.Errorf("while %s, the replicas are\n%s", step, all)
		}
	}
	ready, stepDown, stepUp, stop := c.stall("ready", "h4"), c.stall("role", "h1"), c.stall("role", "h2", "h3", "h4"), c.stall("stop", "h1")
	c.drain("h1")
	c.awaitReplicaMark(from, "start", "h4")
	checkZones("the new replica starts")
	ready()
	c.awaitReplicaMark(from, "to-"+follower, "h1")
	checkZones("the old replica steps down")
	stepDown()
	c.awaitReplicaMark(from, "to-"+leader, "h2", "h3", "h4")
	checkZones("the next leader steps up")
	stepUp()
	term := c.awaitReplicaMark(from, "term", "h1")
	checkZones("the old replica stops")
	stop()

	if after := c.settled("db"); len(after.on("h4")) != 1 || old.alive() {
		t.Errorf("the old replica is alive: %t, and the replicas are\n%s", old.alive(), after)
	}
	if terms := c.marks().where("term", "db/0"); len(terms) != 1 || term.order < c.awaitReplicaMark(from, "ready", "h4").order {
		t.Errorf("want only the old replica stopped, after its successor was ready: %+v", c.marks()[from:])
	}
	if h := c.eventsSince(events).ofKind(api.EventReplicaAdded, api.EventReplicaDropped); len(h) != 2 || h[0].Host != "h4" || h[1].Host != "h1" {
		t.Errorf("want one replica added and one dropped: %+v", h)
	}
	c.checkOneLeader()
}

func TestDrainOfAServicesOnlyReplica(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1})
	c.deploy(c.scripted("solo", 1, 0))
	c.settled("solo")
	c.awaitHost(c.addAgent(), api.HostUp)

	// With room, the replacement is ready before the original stops.
	if out := c.billet("drain", "h1"); out.code != 0 {
		t.Fatalf("billet drain gives %+v", out)
	}
	replacement := c.awaitReplicaMark(0, "ready", "h2")
	if c.awaitReplicaMark(0, "term", "h1").order < replacement.order {
		t.Errorf("the original stopped first: %+v", c.marks())
	}
	c.settled("solo")

	// Without, it is named and kept. The drains outlast a restart of the pool.
	c.drain("h2")
	c.server.stop()
	c.server.start()
	eventually(t, func() error {
		var status api.DrainStatus
		out := c.billet("drain", "h2", "--detach", "-o", "json")
		err := json.Unmarshal([]byte(out.stdout), &status)
		return unless(err == nil && len(status.Left) == 1 && status.Left[0].Name == "solo/0" && status.Left[0].Blocked &&
			strings.Contains(status.Left[0].Detail, "drain"), "billet drain gives %+v", out)
	})
	if !replacement.alive() {
		t.Fatal("the only replica was stopped with nowhere to go")
	}

	// It is kept until the deadline, and no longer.
	out := c.billet("drain", "h2", "--deadline", "500ms", "-o", "json")
	var status api.DrainStatus
	if err := json.Unmarshal([]byte(out.stdout), &status); err != nil || out.code != 0 || status.Deadline == nil || replacement.alive() {
		t.Fatalf("billet drain gives %+v, and the replica is alive: %t", out, replacement.alive())
	}
	if stops := c.eventsSince(0).ofKind(api.EventReplicaStopping); len(stops) != 2 || stops[1].Time.Before(*status.Deadline) {
		t.Errorf("the deadline was %s, and the stops are %+v", status.Deadline, stops)
	}

	c.persist(func() error { return c.client.Undrain(c.context(), "h1") })
	if back := c.settled("solo"); back[0].Host != "h1" {
		t.Errorf("with h1 back in service, the replicas are\n%s", back)
	}
	c.checkOneLeader()
}

func TestHostThatRestartsWithinTheDelayGetsItsReplicasBack(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, workerFlags: []string{"--host-timeout", "2s"}})
	db := c.scripted("db", 3, 1)
	db.Delay = api.Duration(time.Hour)
	c.deploy(db)
	before := c.settled("db")
	victim, events := before.leaders()[0].Host, len(c.eventsSince(0))

	c.killHost(victim)
	c.awaitReplicas("db", "the lost host's replicas offline, and their partitions led from elsewhere", func(all replicas) bool {
		return len(all.on(victim).in(api.ReplicaOffline)) == len(before.on(victim)) && len(all.leaders().in(api.ReplicaReady)) == db.Partitions
	})
	from := len(c.marks())
	c.agents[victim].start()
	c.awaitHost(victim, api.HostUp)

	if after := c.settled("db"); after.places() != before.places() {
		t.Errorf("the replicas were\n%sand are\n%s", before, after)
	}
	if moves := c.eventsSince(events).ofKind(api.EventReplicaAdded, api.EventReplicaDropped); len(moves) > 0 {
		t.Errorf("replicas have moved: %+v", moves)
	}
	// What the host remembers must not make a second leader.
	latest := slices.MaxFunc(before, func(a, b api.ReplicaStatus) int { return cmp.Compare(a.Epoch, b.Epoch) })
	for _, m := range c.marks()[from:] {
		if m.word == "to-"+leader && uint64(m.attempt) <= latest.Epoch {
			t.Errorf("a replica leads under an epoch from before the loss: %+v", m)
		}
	}
}

func TestRollout(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true})
	db := c.scripted("db", 3, 1)
	c.deploy(db)
	before := c.settled("db")
	events, from := len(c.eventsSince(0)), len(c.marks())

	db.Env = map[string]string{"VERSION": "2"}
	c.deploy(db)
	after := c.settled("db")
	if after.places() != before.places() || slices.ContainsFunc(after, func(r api.ReplicaStatus) bool { return r.Version != 2 }) {
		t.Errorf("the replicas were\n%sand are\n%s", before, after)
	}
	// A replica is down from being asked to stop until it is ready again.
	down, restarts := map[string]bool{}, map[string][]string{}
	for _, m := range c.marks()[from:] {
		switch m.word {
		case "term":
			if down[m.task] || len(down) == api.DefaultRollout {
				t.Errorf("%+v is stopped while %v are down", m, down)
			}
			down[m.task], restarts[m.task] = true, append(restarts[m.task], m.host)
		case "ready":
			delete(down, m.task)
		}
	}
	for _, led := range before.leaders() {
		if hosts := restarts[partitionName(led)]; len(hosts) != 2 || hosts[1] != led.Host {
			t.Errorf("%s was led from %s, and restarted on %v", partitionName(led), led.Host, hosts)
		}
	}
	for _, e := range c.eventsSince(events).ofKind(api.EventReplicaUpdated) {
		if e.Role == leader {
			t.Errorf("a leader is restarted with its role: %+v", e)
		}
	}

	// A version that never gets ready stalls, with every leader still serving.
	db.Env, from = map[string]string{"BROKEN": "yes"}, len(c.marks())
	c.deploy(db)
	eventually(t, func() error {
		starts := slices.DeleteFunc(c.marks()[from:], func(m mark) bool { return m.word != "start" })
		return unless(len(starts) >= api.DefaultRollout, "only %d replicas have restarted", len(starts))
	})
	must(t, c.client.Rebalance(c.context()))
	_, err := c.client.WaitRebalance(c.context(), nil)
	must(t, err)
	if stalled := c.replicas("db"); len(stalled.in(api.ReplicaReady)) != len(before)-api.DefaultRollout || len(stalled.leaders().in(api.ReplicaReady)) != db.Partitions {
		t.Errorf("under a broken version, the replicas are\n%s", stalled)
	}
	db.Env = nil
	c.deploy(db)
	c.settled("db")
	c.checkOneLeader()
}
