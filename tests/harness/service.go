package harness

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/pids"
)

// The roles of a ScriptedService.
const (
	Leader   = "leader"
	Follower = "follower"
)

// replicaPrelude defines `mark WORD` for replicas, and `gate STEP`, which waits for as long
// as the test stalls that step on this host.
var replicaPrelude = `dir=$1 tester=$2 self=` + pids.Of("${BILLET_PID:-$$}") + `
mark() {
	echo "$1|$BILLET_SERVICE/$BILLET_PARTITION|$BILLET_EPOCH|$BILLET_HOST|$self|" >>"$dir/` + MarksFile + `"
}
gate() {
	while [ -e "$dir/stall-$1-$BILLET_HOST" ]; do
		[ -e "$tester" ] || exit 1
		sleep 0.02
	done
}
`

const replicaScript = `trap 'mark term; gate stop; mark end; exit' TERM
mark start
mark to-$BILLET_ROLE
mark $BILLET_ROLE
: >started.$self
while [ -e "$tester" ]; do sleep 1 & wait; done
`

const readyScript = `[ -e ready.$self ] && exit
[ -e started.$self ] || exit 1
[ -e "$dir/stall-ready-$BILLET_HOST" ] && exit 1
[ -n "$BROKEN" ] && exit 1
mark ready
: >ready.$self
`

const roleChangeScript = `mark to-$BILLET_ROLE
gate role
mark $BILLET_ROLE
`

// ScriptedService returns a service of shell replicas, with a leader and the given number
// of followers in each partition. Each replica leaves these marks:
//
//	start, term, end   as its process starts, is asked to stop, and stops
//	to-ROLE, ROLE      as it begins to take a role, and once it has
//	ready              when it first passes its check, which it then always does
//
// With BROKEN in its environment, a replica never becomes ready.
func (c *Cluster) ScriptedService(name string, partitions, followers int) api.Service {
	roles := []api.Role{{Name: Leader, Count: 1}}
	if followers > 0 {
		roles = append(roles, api.Role{Name: Follower, Count: followers})
	}
	return api.Service{
		Name:         name,
		Partitions:   partitions,
		Roles:        roles,
		Resources:    api.Resources{api.CPU: api.Core / 2},
		Command:      c.shellCommand(name, replicaPrelude+replicaScript),
		Ready:        c.shellCommand(name, replicaPrelude+readyScript),
		OnRoleChange: c.shellCommand(name, replicaPrelude+roleChangeScript),
	}
}

// Stall holds up the step "ready", "role" or "stop" of the scripted replicas on some hosts.
func (c *Cluster) Stall(step string, hosts ...string) (release func()) {
	c.T.Helper()
	var paths []string
	for _, host := range hosts {
		paths = append(paths, c.WriteFile("stall-"+step+"-"+host, ""))
	}
	return func() {
		for _, path := range paths {
			expect.NoError(c.T, os.Remove(path))
		}
	}
}

// AwaitReplicaMark returns the first mark, from a position on, that has the word and is from
// one of the hosts.
func (c *Cluster) AwaitReplicaMark(from int, word string, hosts ...string) Mark {
	c.T.Helper()
	var found Marks
	expect.Eventually(c.T, func() error {
		found = filter(c.Marks()[from:], func(m Mark) bool { return m.Word == word && slices.Contains(hosts, m.Host) })
		return expect.That(len(found) > 0, "no replica on %v has left a mark %q", hosts, word)
	})
	return found[0]
}

// CheckOneLeader checks by their marks that no scripted replica began to take the lead before
// the last had finished giving it up, and that epochs rose.
func (c *Cluster) CheckOneLeader() {
	c.T.Helper()
	// Both are keyed by partition.
	lastLeader := map[string]Mark{}
	stillLeads := map[string]bool{}
	for _, m := range c.Marks() {
		last := lastLeader[m.Task]
		switch m.Word {
		case "to-" + Leader:
			overlaps := stillLeads[m.Task] && m.Process != last.Process
			staleEpoch := m.Attempt < last.Attempt || m.Attempt == last.Attempt && m.Host != last.Host
			if overlaps || staleEpoch {
				c.T.Errorf("%+v takes the lead from %+v, which still leads: %t", m, last, stillLeads[m.Task])
			}
			lastLeader[m.Task] = m
			stillLeads[m.Task] = true
		case Follower, api.StandbyRole, "end":
			if m.Process == last.Process {
				stillLeads[m.Task] = false
			}
		}
	}
	if len(lastLeader) == 0 {
		c.T.Error("no replica has ever led")
	}
}

// Deploy returns once a worker has accepted the services, as one document.
func (c *Cluster) Deploy(services ...api.Service) {
	c.T.Helper()
	c.submitDocument(api.Document{Services: services})
}

// DeleteService returns once the service's last replica has stopped.
func (c *Cluster) DeleteService(name string) {
	c.T.Helper()
	c.Retry(func() error { return c.Client.Delete(c.Context(), name) })
	_, err := c.Client.WaitService(c.Context(), name, nil)
	if !errors.Is(err, client.ErrNotFound) {
		c.T.Fatalf("waiting for the end of %s: %v", name, err)
	}
}

// PartitionName returns the Task of a replica's marks.
func PartitionName(r api.ReplicaStatus) string { return fmt.Sprint(r.Service, "/", r.Partition) }
