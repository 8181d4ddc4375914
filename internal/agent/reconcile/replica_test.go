package reconcile

import (
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func sized(key string, cores api.Quantity) protocol.Replica {
	return protocol.Replica{Key: key, Service: key, Role: "r", Epoch: 1, Command: []string{"serve"}, Resources: api.Resources{api.CPU: cores * api.Core}}
}

// expectReplicas takes a step, and compares the replicas' reports.
func (s *story) expectReplicas(want string) {
	s.t.Helper()
	s.Replicas.Begin(1, replica.Config{Seed: "seed"})
	s.Replicas.Step(1)
	effects := s.Effects()
	if effects.Store != nil {
		s.stored.Apply(*effects.Store)
	}
	var got []string
	for _, r := range effects.ReplicaReports {
		got = append(got, r.Key+" "+string(r.State))
	}
	if got := strings.Join(got, ", "); got != want {
		s.t.Errorf("reports: %q, want %q", got, want)
	}
}

func TestReplicasAndTasksShareTheHostsCapacity(t *testing.T) {
	s := begin(t, testHost)
	s.next(protocol.Order{Replicas: []protocol.Replica{sized("a", 3), sized("b", 2)}})
	s.expectReplicas("a starting, b declined")
	s.next(protocol.Order{Start: []protocol.Attempt{attempt("alone", "c", api.Exclusive), attempt("own", "c", api.ContextExclusive)}})
	s.expect("beat, alone declined, own declined")
	s.next(protocol.Order{Start: shared("fits", "over")})
	s.expect("start fits, beat, over declined")
	if running := s.Heartbeat().Running; running != 1 {
		t.Errorf("the heartbeat counts %d as running", running)
	}

	// A known replica is not checked again, and a declined one stays so.
	s.restart()
	s.next(protocol.Order{Full: true, Keep: []string{"fits"}, Replicas: []protocol.Replica{sized("a", 9), sized("b", 0)}})
	s.expectReplicas("a starting, b declined")
	s.next(protocol.Order{Replicas: []protocol.Replica{sized("c", 2), sized("a", 1)}})
	s.expectReplicas("c starting")
	s.next(protocol.Order{Full: true, Keep: []string{"fits"}})
	if running := s.Heartbeat().Running; running != 3 {
		t.Errorf("with two orphans, the heartbeat counts %d as running", running)
	}
}

func TestAnExclusiveTaskKeepsReplicasOut(t *testing.T) {
	s := begin(t, testHost)
	s.next(protocol.Order{Start: []protocol.Attempt{attempt("alone", "c", api.Exclusive)}})
	s.next(protocol.Order{Replicas: []protocol.Replica{sized("a", 1)}})
	s.expectReplicas("a declined")
}
