package tests

import (
	"os"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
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
