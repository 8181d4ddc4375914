package solver_test

import (
	"context"
	"fmt"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/solver"
)

// A third host joins two, and takes its share of replicas and of leaders.
func ExampleSolve() {
	host := func(id string) solver.Host {
		return solver.Host{Host: api.Host{ID: id, Capacity: api.Resources{api.CPU: 4 * api.Core}}}
	}
	problem := solver.Problem{
		Hosts: []solver.Host{host("a"), host("b")},
		Services: []api.Service{{
			Name: "db", Partitions: 3, Resources: api.Resources{api.CPU: api.Core},
			Roles: []api.Role{{Name: "leader", Count: 1}, {Name: "follower", Count: 1}},
		}},
	}
	first, err := solver.Solve(context.Background(), problem, solver.Options{})
	if err != nil {
		panic(err)
	}

	problem.Hosts, problem.Current = append(problem.Hosts, host("c")), first.Placements
	second, err := solver.Solve(context.Background(), problem, solver.Options{})
	if err != nil {
		panic(err)
	}
	for _, move := range second.Moves {
		fmt.Printf("%s/%d %s from %s to %s: %s\n", move.Service, move.Partition, move.Role, move.From, move.To, move.Reason)
	}
	fmt.Println(second.Summary)
	// Output:
	// db/0 leader from a to c: it evens the load: a was at 75.0%, and c at 0.0%
	// db/2 follower from b to c: it evens the load: b was at 75.0%, and c at 0.0%
	// The plan moves 2 replicas. The fullest host, a, is at 50.0%, and the floor is 50.0%.
}

// Two services that compete for a disk are kept on different hosts.
func ExampleConstraint() {
	rival := map[string]string{"db": "backup", "backup": "db"}
	apart := func(c solver.Candidate) solver.Refusal {
		if other := rival[c.Service.Name]; c.ReplicasOf(other) > 0 {
			return solver.Refusal{Code: "rival", Detail: "the host has " + other}
		}
		return solver.Refusal{}
	}
	result, err := solver.Solve(context.Background(), solver.Problem{
		Hosts:    []solver.Host{{Host: api.Host{ID: "a"}}},
		Services: []api.Service{{Name: "db"}, {Name: "backup"}},
		Current:  []api.Replica{{Service: "db", Role: api.PlainRole, Host: "a"}},
	}, solver.Options{Constraints: []solver.Constraint{apart}})
	if err != nil {
		panic(err)
	}
	for _, short := range result.Unplaced {
		fmt.Println(short.Service, "has no place:", short.Reasons[0].Detail)
	}
	// Output: backup has no place: the host has db
}
