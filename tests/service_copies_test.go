package tests

import (
	"context"
	"log/slog"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func TestFollowerThatFailsItsCheckAfterAnAbsenceDoesNotLead(t *testing.T) {
	t.Parallel()
	absences := map[string]struct{ leave, comeBack func(*process) }{
		"paused": {(*process).pause, (*process).resume},
		"killed": {(*process).kill, (*process).start},
	}
	for name, absence := range absences {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, setup{embedded: true, hosts: 2, workerFlags: []string{"--host-timeout", "2s"}})
			db, lagging := c.scripted("db", 2, 1), c.path("lagging")
			db.Delay = api.Duration(time.Hour)
			db.Ready = []string{"sh", "-c", `[ "$BILLET_ROLE" = leader ] || [ ! -e "$1" ]`, "ready", lagging}
			c.deploy(db)
			c.settled("db")

			absence.leave(c.agents["h2"])
			c.awaitReplicas("db", "h1 leading, and h2 behind", func(all replicas) bool {
				behind := all.on("h2").where(func(r api.ReplicaStatus) bool { return r.Behind })
				return len(all.leaders().on("h1")) == db.Partitions && len(behind) == db.Partitions
			})
			must(t, os.WriteFile(lagging, nil, 0o600))
			events := len(c.eventsSince(0))
			absence.comeBack(c.agents["h2"])
			// Its former leader may have been fenced, and so be starting.
			c.awaitReplicas("db", "a replica on h2 failing its check", func(all replicas) bool {
				return len(all.on("h2").in(api.ReplicaFailing)) > 0
			})
			for _, e := range c.eventsSince(events).ofKind(api.EventReplicaReady, api.EventRoleChanged) {
				if e.Host == "h2" {
					t.Errorf("h2 has passed no check, and yet: %+v", e)
				}
			}

			must(t, os.Remove(lagging))
			c.settled("db")
		})
	}
}

func isBehind(r api.ReplicaStatus) bool { return r.Behind }

func (c *cluster) awaitWaiting(service string) {
	c.t.Helper()
	eventually(c.t, func() error {
		status, err := c.client.Service(c.context(), service)
		return unless(err == nil && status.Waiting > 0, "%s does not wait for a copy: %+v, %v", service, status, err)
	})
}

// checkNeverLed fails if a host was given the top role after the given number of events.
func (c *cluster) checkNeverLed(host string, events int) {
	c.t.Helper()
	for _, e := range c.eventsSince(events).ofKind(api.EventRoleChanged) {
		if e.Host == host && e.Role == leader {
			c.t.Errorf("%s is behind, and yet: %+v", host, e)
		}
	}
}

// leaderAndFollower returns the hosts of a service that has two replicas.
func (c *cluster) leaderAndFollower(service string) (first, second string) {
	c.t.Helper()
	all := c.settled(service)
	return all[0].Host, all[1].Host
}

func TestReplicaWithoutACheckDoesNotLeadOnItsReturn(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 2, workerFlags: []string{"--host-timeout", "2s"}})
	db := c.scripted("db", 1, 1)
	db.Delay, db.Ready = api.Duration(time.Hour), nil
	c.deploy(db)
	first, second := c.leaderAndFollower("db")

	c.agents[second].pause()
	c.awaitReplicas("db", "the follower behind", func(all replicas) bool { return len(all.on(second).where(isBehind)) == 1 })
	events := len(c.eventsSince(0))
	c.agents[second].resume()
	c.awaitReplicas("db", "the follower ready", func(all replicas) bool { return len(all.on(second).in(api.ReplicaReady)) == 1 })
	c.agents[first].pause()
	c.awaitWaiting("db")
	c.agents[first].resume()
	c.awaitReplicas("db", "the last leader leading", func(all replicas) bool { return len(all.leaders().on(first)) == 1 })
	c.checkNeverLed(second, events)
}

// slowToAdd is a program whose Add lasts for as long as it is lagging.
type slowToAdd struct {
	lagging atomic.Bool
	adds    atomic.Int32
}

func (p *slowToAdd) Add(ctx context.Context, _ client.Replica) error {
	p.adds.Add(1)
	for tick := time.Tick(10 * time.Millisecond); p.lagging.Load() && ctx.Err() == nil; {
		<-tick
	}
	return ctx.Err()
}

func (*slowToAdd) ChangeRole(context.Context, client.Replica) error { return nil }
func (*slowToAdd) Drop(context.Context, client.Replica) error       { return nil }

func TestProgramThatFellBehindIsAddedAgainBeforeItLeads(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1, workerFlags: []string{"--host-timeout", "2s"}})
	programs, links := map[string]*slowToAdd{}, map[string]*proxy{}
	for _, id := range []string{"p1", "p2"} {
		program, link, left := new(slowToAdd), c.startProxy(), make(chan error)
		programs[id], links[id] = program, link
		cfg := client.JoinConfig{Server: link.url, Host: api.Host{ID: id, Serves: []string{"kv"}}, Logger: slog.New(slog.DiscardHandler)}
		go func() { left <- client.Join(t.Context(), cfg, program) }()
		t.Cleanup(func() { <-left })
		c.awaitHost(id, api.HostUp)
	}
	c.deploy(api.Service{Name: "kv", Roles: []api.Role{{Name: leader, Count: 1}, {Name: follower, Count: 1}}, Delay: api.Duration(time.Hour)})
	first, second := c.leaderAndFollower("kv")

	links[second].cut()
	c.awaitReplicas("kv", "the follower behind", func(all replicas) bool { return len(all.on(second).where(isBehind)) == 1 })
	events := len(c.eventsSince(0))
	programs[second].lagging.Store(true)
	links[second].mend()
	eventually(t, func() error { return unless(programs[second].adds.Load() == 2, "the follower is not added again") })
	links[first].cut()
	c.awaitWaiting("kv")
	programs[second].lagging.Store(false)
	c.awaitReplicas("kv", "the follower ready", func(all replicas) bool { return len(all.on(second).in(api.ReplicaReady)) == 1 })
	c.checkNeverLed(second, events)

	links[first].mend()
	c.settled("kv")
	if adds := programs[first].adds.Load(); adds != 1 {
		t.Errorf("the last copy was added %d times, which loses the data of a program that keeps it in memory", adds)
	}
}

func TestFollowerThatFailedBesideAWorkingLeaderGetsNoTurn(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 2, workerFlags: []string{"--host-timeout", "2s"}})
	db := c.scripted("db", 1, 1)
	// The leader fails for good once it has passed two more checks beside a failing follower.
	db.Ready = []string{"sh", "-c", `[ -e "$1/fail-$BILLET_HOST" ] && exit 1
		[ -e "$1/last-checks" ] || exit 0
		echo >>checks; [ $(wc -l <checks) -le 2 ]`, "ready", c.dir}
	c.deploy(db)
	_, second := c.leaderAndFollower("db")

	events := len(c.eventsSince(0))
	must(t, os.WriteFile(c.path("fail-"+second), nil, 0o600))
	c.awaitReplicas("db", "the follower failing", func(all replicas) bool { return len(all.in(api.ReplicaFailing)) == 1 })
	must(t, os.WriteFile(c.path("last-checks"), nil, 0o600))
	c.awaitWaiting("db")
	c.checkNeverLed(second, events)
}

func TestVotersThatNeedAQuorumSettle(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true})
	db := c.scripted("db", 1, 0)
	db.Roles = []api.Role{{Name: "voter", Count: 3}}
	release := c.stall("ready", "h2", "h3")
	c.deploy(db)
	c.awaitReplicas("db", "one ready", func(all replicas) bool { return len(all.in(api.ReplicaReady)) == 1 })
	if changes := c.eventsSince(0).ofKind(api.EventRoleChanged); len(changes) > 0 {
		t.Errorf("the first voter to be ready has cost others their role: %+v", changes)
	}
	release()
	c.settled("db")

	// These pass their check only as voters, both when they are new and after a rollout.
	pair := c.scripted("pair", 1, 0)
	pair.Roles = []api.Role{{Name: "voter", Count: 2}}
	pair.Ready = []string{"sh", "-c", `[ "$BILLET_ROLE" = voter ]`}
	for _, version := range []string{"1", "2"} {
		pair.Env = map[string]string{"VERSION": version}
		c.deploy(pair)
		c.settled("pair")
	}
}
