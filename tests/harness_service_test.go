package tests

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

const leader, follower = "leader", "follower"

// replicaPrelude is prelude for replicas. A mark's task is the partition, as in db/0,
// its attempt the epoch, and its pid the replica's. `gate STEP` returns once the test
// no longer stalls that step on this host.
const replicaPrelude = `dir=$1 tester=$2
mark() {
	echo "$1|$BILLET_SERVICE/$BILLET_PARTITION|$BILLET_EPOCH|$BILLET_HOST|${BILLET_PID:-$$}||" >>"$dir/` + marksFile + `"
}
gate() {
	while [ -e "$dir/stall-$1-$BILLET_HOST" ]; do
		kill -0 "$tester" || exit 1
		sleep 0.02
	done
}
`

// scripted returns a service of shell replicas, with a leader and the given number
// of followers in each partition. Each leaves these marks:
//
//	start, term, end   as its process starts, is asked to stop, and stops
//	to-ROLE, ROLE      as it begins to take a role, and once it has
//	ready              when it first passes its check, which it then always does
//
// A test can stall the steps "ready", "role" and "stop".
func (c *cluster) scripted(name string, partitions, followers int) api.Service {
	shell := func(text string) []string {
		return []string{"sh", "-c", replicaPrelude + text, name, c.dir, strconv.Itoa(os.Getpid())}
	}
	s := api.Service{
		Name: name, Partitions: partitions, Roles: []api.Role{{Name: leader, Count: 1}}, Resources: api.Resources{api.CPU: api.Core / 2},
		Command: shell(`trap 'mark term; gate stop; mark end; exit' TERM
			mark start; mark to-$BILLET_ROLE; mark $BILLET_ROLE; : >started.$$
			while kill -0 "$tester"; do sleep 1 & wait; done`),
		Ready: shell(`[ -e ready.$BILLET_PID ] && exit
			[ -e started.$BILLET_PID ] && [ ! -e "$dir/stall-ready-$BILLET_HOST" ] && [ -z "$BROKEN" ] && mark ready && : >ready.$BILLET_PID`),
		OnRoleChange: shell(`mark to-$BILLET_ROLE; gate role; mark $BILLET_ROLE`),
	}
	if followers > 0 {
		s.Roles = append(s.Roles, api.Role{Name: follower, Count: followers})
	}
	return s
}

// stall holds up a step of the scripted replicas on some hosts.
func (c *cluster) stall(step string, hosts ...string) (release func()) {
	c.t.Helper()
	for _, host := range hosts {
		must(c.t, os.WriteFile(c.path("stall-"+step+"-"+host), nil, 0o600))
	}
	return func() {
		for _, host := range hosts {
			must(c.t, os.Remove(c.path("stall-"+step+"-"+host)))
		}
	}
}

// awaitReplicaMark returns the first mark from a position on that has the word and
// is from one of the hosts.
func (c *cluster) awaitReplicaMark(from int, word string, hosts ...string) (found mark) {
	c.t.Helper()
	eventually(c.t, func() error {
		for _, found = range c.marks()[from:] {
			if found.word == word && slices.Contains(hosts, found.host) {
				return nil
			}
		}
		return fmt.Errorf("no replica on %v has left a mark %q", hosts, word)
	})
	return found
}

// checkOneLeader checks by their marks that no scripted replica began to take the
// lead before the last had finished giving it up, and that epochs rose.
func (c *cluster) checkOneLeader() {
	c.t.Helper()
	leading, last := map[string]bool{}, map[string]mark{}
	for _, m := range c.marks() {
		switch before := last[m.task]; {
		case m.word == "to-"+leader:
			if m.pid != before.pid && leading[m.task] || m.attempt < before.attempt || m.attempt == before.attempt && m.host != before.host {
				c.t.Errorf("%+v takes the lead from %+v, which still leads: %t", m, before, leading[m.task])
			}
			leading[m.task], last[m.task] = true, m
		case m.pid == before.pid && (m.word == follower || m.word == api.StandbyRole || m.word == "end"):
			leading[m.task] = false
		}
	}
	if len(last) == 0 {
		c.t.Error("no replica has ever led")
	}
}

func (c *cluster) deploy(services ...api.Service) {
	c.t.Helper()
	c.persist(func() error {
		_, err := c.client.Submit(c.context(), api.Document{Services: services})
		return err
	})
}

func (c *cluster) drain(host string) {
	c.t.Helper()
	c.persist(func() error { return c.client.Drain(c.context(), host, client.DrainOptions{}) })
}

// remove deletes a service, and returns once its last replica has stopped.
func (c *cluster) remove(name string) {
	c.t.Helper()
	c.persist(func() error { return c.client.Delete(c.context(), name) })
	if _, err := c.client.WaitService(c.context(), name, nil); !errors.Is(err, client.ErrNotFound) {
		c.t.Fatalf("waiting for the end of %s: %v", name, err)
	}
}

type replicas []api.ReplicaStatus

func (c *cluster) replicas(service string) (all replicas) {
	c.t.Helper()
	c.persist(func() error {
		all = nil
		for r, err := range c.client.Replicas(c.context(), service) {
			if err != nil {
				return err
			}
			all = append(all, r)
		}
		return nil
	})
	return all
}

// awaitReplicas returns a service's replicas once they pass a test.
func (c *cluster) awaitReplicas(service, what string, holds func(replicas) bool) (all replicas) {
	c.t.Helper()
	eventually(c.t, func() error {
		all = c.replicas(service)
		return unless(holds(all), "want %s, but the replicas are\n%s", what, all)
	})
	return all
}

// settled returns a service's replicas once it is settled.
func (c *cluster) settled(service string) replicas {
	c.t.Helper()
	if status, err := c.client.WaitService(c.context(), service, nil); err != nil {
		c.t.Fatalf("%s does not settle: %v\n%+v\n%s", service, err, status, c.replicas(service))
	}
	return c.replicas(service)
}

func (all replicas) where(keep func(api.ReplicaStatus) bool) replicas {
	return slices.DeleteFunc(slices.Clone(all), func(r api.ReplicaStatus) bool { return !keep(r) })
}

func (all replicas) on(host string) replicas {
	return all.where(func(r api.ReplicaStatus) bool { return r.Host == host })
}

func (all replicas) in(state api.ReplicaState) replicas {
	return all.where(func(r api.ReplicaStatus) bool { return r.State == state })
}

// leaders returns those that have confirmed the top role.
func (all replicas) leaders() replicas {
	return all.where(func(r api.ReplicaStatus) bool { return r.Role == leader && r.Confirmed })
}

// places is equal for two lists only if no replica has been added, moved or dropped.
func (all replicas) places() string {
	var list []string
	for _, r := range all {
		list = append(list, r.ID+"@"+r.Host)
	}
	slices.Sort(list)
	return strings.Join(list, " ")
}

func (all replicas) String() (text string) {
	for _, r := range all {
		text += fmt.Sprintf("%+v\n", r)
	}
	return text
}

// eventsSince waits for the events stream to catch up with the pool, and returns
// what follows the given number of events.
func (c *cluster) eventsSince(n int) history {
	c.t.Helper()
	// A refusal changes nothing, and comes after everything that has been decided.
	var refusal *client.RejectedError
	c.persist(func() error {
		err := c.client.Cancel(c.context(), "no-such-task")
		if errors.As(err, &refusal) {
			return nil
		}
		return err
	})
	var h history
	eventually(c.t, func() error {
		h = c.events()
		return unless(slices.ContainsFunc(h, func(e api.Event) bool { return e.Request == refusal.Sequence }), "the events stream lags")
	})
	return h[n:]
}

func (h history) ofKind(kinds ...api.EventKind) history {
	return slices.DeleteFunc(slices.Clone(h), func(e api.Event) bool { return !slices.Contains(kinds, e.Kind) })
}

func partitionName(r api.ReplicaStatus) string { return fmt.Sprint(r.Service, "/", r.Partition) }
