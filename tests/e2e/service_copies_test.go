package e2e

import (
	"context"
	"log/slog"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

func TestFollowerThatFailsItsCheckAfterAnAbsenceDoesNotLead(t *testing.T) {
	t.Parallel()
	absences := map[string]struct{ leave, comeBack func(*harness.Process) }{
		"paused": {(*harness.Process).Pause, (*harness.Process).Resume},
		"killed": {(*harness.Process).Kill, (*harness.Process).Start},
	}
	for name, absence := range absences {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.Start(t, harness.Config{Embedded: true, Hosts: 2, WorkerFlags: []string{"--host-timeout", "2s"}})
			db := c.ScriptedService("db", 2, 1)
			lagging := c.Path("lagging")
			db.Delay = api.Duration(time.Hour)
			db.Ready = []string{"sh", "-c", `[ "$BILLET_ROLE" = leader ] || [ ! -e "$1" ]`, "ready", lagging}
			c.Deploy(db)
			c.AwaitSettled("db")

			absence.leave(c.Agents["h2"])
			c.AwaitReplicas("db", "h1 leading, and h2 behind", func(all harness.Replicas) bool {
				behind := all.OnHost("h2").Where(isLostAndBehind)
				return len(all.Leaders().OnHost("h1")) == db.Partitions && len(behind) == db.Partitions
			})
			expect.NoError(t, os.WriteFile(lagging, nil, 0o600))
			events := len(c.EventsSince(0))
			absence.comeBack(c.Agents["h2"])
			// Its former leader may have been fenced, and so be starting.
			c.AwaitReplicas("db", "a replica on h2 failing its check", func(all harness.Replicas) bool {
				return len(all.OnHost("h2").InState(api.ReplicaFailing)) > 0
			})
			for _, e := range c.EventsSince(events).OfKind(api.EventReplicaReady, api.EventRoleChanged) {
				if e.Host == "h2" {
					t.Errorf("h2 has passed no check, and yet: %+v", e)
				}
			}

			expect.NoError(t, os.Remove(lagging))
			c.AwaitSettled("db")
		})
	}
}

func isLostAndBehind(r api.ReplicaStatus) bool { return r.State == api.ReplicaOffline && r.Behind }

// awaitWaiting waits until a service's only partition waits for a copy of its data.
func awaitWaiting(c *harness.Cluster, service string) {
	c.T.Helper()
	expect.Eventually(c.T, func() error {
		status, err := c.Client.Service(c.Context(), service)
		return expect.That(err == nil && status.Waiting == 1, "%s does not wait for a copy: %+v, %v", service, status, err)
	})
}

// checkNeverLed fails if a host was given the top role after the given number of events.
func checkNeverLed(c *harness.Cluster, host string, events int) {
	c.T.Helper()
	for _, e := range c.EventsSince(events).OfKind(api.EventRoleChanged) {
		if e.Host == host && e.Role == harness.Leader {
			c.T.Errorf("%s is behind, and yet: %+v", host, e)
		}
	}
}

// leaderAndFollower returns the hosts of a service that has two replicas.
func leaderAndFollower(c *harness.Cluster, service string) (first, second string) {
	c.T.Helper()
	all := c.AwaitSettled(service)
	return all[0].Host, all[1].Host
}

func TestReplicaWithoutACheckDoesNotLeadOnItsReturn(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 2, WorkerFlags: []string{"--host-timeout", "2s"}})
	db := c.ScriptedService("db", 1, 1)
	db.Delay = api.Duration(time.Hour)
	db.Ready = nil
	c.Deploy(db)
	first, second := leaderAndFollower(c, "db")

	c.Agents[second].Pause()
	c.AwaitReplicas("db", "the follower behind", func(all harness.Replicas) bool {
		return len(all.OnHost(second).Where(isLostAndBehind)) == 1
	})
	events := len(c.EventsSince(0))
	c.Agents[second].Resume()
	c.AwaitReplicas("db", "the follower ready", func(all harness.Replicas) bool {
		return len(all.OnHost(second).InState(api.ReplicaReady)) == 1
	})
	c.Agents[first].Pause()
	awaitWaiting(c, "db")
	c.Agents[first].Resume()
	c.AwaitReplicas("db", "the last leader leading", func(all harness.Replicas) bool {
		return len(all.Leaders().OnHost(first)) == 1
	})
	checkNeverLed(c, second, events)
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
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, WorkerFlags: []string{"--host-timeout", "2s"}})
	programs := map[string]*slowToAdd{}
	links := map[string]*harness.Proxy{}
	for _, id := range []string{"p1", "p2"} {
		program := new(slowToAdd)
		link := c.StartProxy()
		left := make(chan error)
		programs[id] = program
		links[id] = link
		cfg := client.JoinConfig{
			Server: link.URL,
			Host:   api.Host{ID: id, Serves: []string{"kv"}},
			Logger: slog.New(slog.DiscardHandler),
		}
		go func() { left <- client.Join(t.Context(), cfg, program) }()
		t.Cleanup(func() { <-left })
		c.AwaitHost(id, api.HostUp)
	}
	c.Deploy(api.Service{
		Name:  "kv",
		Roles: []api.Role{{Name: harness.Leader, Count: 1}, {Name: harness.Follower, Count: 1}},
		Delay: api.Duration(time.Hour),
	})
	first, second := leaderAndFollower(c, "kv")

	links[second].Cut()
	c.AwaitReplicas("kv", "the follower behind", func(all harness.Replicas) bool {
		return len(all.OnHost(second).Where(isLostAndBehind)) == 1
	})
	events := len(c.EventsSince(0))
	programs[second].lagging.Store(true)
	links[second].Restore()
	expect.Eventually(t, func() error { return expect.That(programs[second].adds.Load() == 2, "the follower is not added again") })
	links[first].Cut()
	awaitWaiting(c, "kv")
	programs[second].lagging.Store(false)
	c.AwaitReplicas("kv", "the follower ready", func(all harness.Replicas) bool {
		return len(all.OnHost(second).InState(api.ReplicaReady)) == 1
	})
	checkNeverLed(c, second, events)

	links[first].Restore()
	c.AwaitSettled("kv")
	if adds := programs[first].adds.Load(); adds != 1 {
		t.Errorf("the last copy was added %d times, which loses the data of a program that keeps it in memory", adds)
	}
}

func TestFollowerThatFailedBesideAWorkingLeaderGetsNoTurn(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 2, WorkerFlags: []string{"--host-timeout", "2s"}})
	db := c.ScriptedService("db", 1, 1)
	// The leader fails for good once it has passed two more checks beside a failing follower.
	db.Ready = []string{"sh", "-c", `[ -e "$1/fail-$BILLET_HOST" ] && exit 1
		[ -e "$1/last-checks" ] || exit 0
		echo >>checks; [ $(wc -l <checks) -le 2 ]`, "ready", c.Dir}
	c.Deploy(db)
	_, second := leaderAndFollower(c, "db")

	events := len(c.EventsSince(0))
	c.WriteFile("fail-"+second, "")
	c.AwaitReplicas("db", "the follower failing", func(all harness.Replicas) bool {
		return len(all.InState(api.ReplicaFailing)) == 1
	})
	c.WriteFile("last-checks", "")
	awaitWaiting(c, "db")
	checkNeverLed(c, second, events)
}

func TestVotersThatNeedAQuorumSettle(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true})
	db := c.ScriptedService("db", 1, 0)
	db.Roles = []api.Role{{Name: "voter", Count: 3}}
	release := c.Stall("ready", "h2", "h3")
	c.Deploy(db)
	c.AwaitReplicas("db", "one ready", func(all harness.Replicas) bool { return len(all.InState(api.ReplicaReady)) == 1 })
	if changes := c.EventsSince(0).OfKind(api.EventRoleChanged); len(changes) > 0 {
		t.Errorf("the first voter to be ready has cost others their role: %+v", changes)
	}
	release()
	c.AwaitSettled("db")

	// These pass their check only as voters, both when they are new and after a rollout.
	pair := c.ScriptedService("pair", 1, 0)
	pair.Roles = []api.Role{{Name: "voter", Count: 2}}
	pair.Ready = []string{"sh", "-c", `[ "$BILLET_ROLE" = voter ]`}
	for _, version := range []string{"1", "2"} {
		pair.Env = map[string]string{"VERSION": version}
		c.Deploy(pair)
		c.AwaitSettled("pair")
	}
}
