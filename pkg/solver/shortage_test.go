package solver_test

import (
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/solver"
)

func partitionsLeft(t *testing.T, p solver.Problem) int {
	t.Helper()
	result, err := solver.Solve(t.Context(), p, solver.Options{})
	if err != nil {
		t.Fatal(err)
	}
	left := map[api.Replica]bool{}
	for _, r := range result.Placements {
		left[api.Replica{Service: r.Service, Partition: r.Partition}] = true
	}
	return len(left)
}

func TestEachPartitionGetsOneLeaderBeforeAnyGetsTwo(t *testing.T) {
	db := api.Service{Name: "db", Partitions: 2, Resources: cpu(100), Roles: []api.Role{{Name: "leader", Count: 2}}}
	expect(t, "partitions", partitionsLeft(t, solver.Problem{Hosts: hosts("ab"), Services: []api.Service{db}}), 2)
}

func TestFollowersGoBeforeAPartitionsOnlyReplica(t *testing.T) {
	big := api.Service{Name: "big", Resources: cpu(80)}
	small := api.Service{Name: "small", Partitions: 2, Resources: cpu(40), Roles: []api.Role{{Name: "leader", Count: 1}, {Name: "follower", Count: 1}}}
	p := solver.Problem{Hosts: hosts("ab"), Services: []api.Service{big, small}, Current: append(placed(big, "a"), placed(small, "ba ba")...)}
	expect(t, "partitions", partitionsLeft(t, p), 3)
}
