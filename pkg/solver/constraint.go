package solver

import (
	"slices"

	"github.com/billet-sched/billet/pkg/api"
)

// Weights are those of the built-in soft constraints. Zero turns one off.
// Rebalance.LessMovement multiplies Stay, and Rebalance.Evenness the others.
type Weights struct {
	// Utilisation evens the hosts' loads, and TopUtilisation the part that is in top roles.
	Utilisation, TopUtilisation float64
	// HostCount evens the number of replicas on a host, and ServiceCount that of each service's.
	// In the search strategy they only break ties, unless they outweigh Utilisation, or a
	// service's replicas are so small that it is balanced by count.
	HostCount, ServiceCount float64
	// Stay keeps a replica where it is.
	Stay float64
	// Baseline draws a replica to its place in Problem.Baseline. Like a Preference,
	// it moves a running replica only where it outweighs Stay.
	Baseline float64
}

// DefaultWeights returns the weights of Apache Helix's WAGED: Utilisation 6,
// TopUtilisation 3, Stay 2, HostCount and ServiceCount 1, and Baseline 0.5.
func DefaultWeights() Weights {
	return Weights{Utilisation: 6, TopUtilisation: 3, HostCount: 1, ServiceCount: 1, Stay: 2, Baseline: 0.5}
}

// Constraint is a hard constraint that may depend on what a host holds. It is asked
// about each replica in Problem.Current, and at each step that brings one to a host.
// It must be a pure function, and must allow any part of a set of replicas that it
// allows, whichever comes last.
type Constraint func(Candidate) Refusal

// Preference is a soft constraint.
type Preference struct {
	// Weight is on the scale of Weights: a saving above Weights.Stay can move a replica.
	Weight float64
	// Cost is from 0 for the best place to 1 for the worst. It must be a pure function.
	Cost func(c Candidate, role string) float64
}

// Candidate is a replica and a host for it. Its methods describe the host without
// that replica, and are valid only during the call that it was passed to.
type Candidate struct {
	Service   *api.Service
	Partition int
	Host      *api.Host

	usage *usage
	at    int32
}

// Used returns how much of a resource the host's tasks and replicas take.
func (c Candidate) Used(resource string) api.Quantity {
	if d, found := slices.BinarySearch(c.usage.dims, resource); found {
		return api.Quantity(c.usage.row(c.at)[d].used)
	}
	return c.usage.hosts[c.at].Fixed[resource]
}

// Replicas counts the host's replicas.
func (c Candidate) Replicas() int { return int(c.usage.replicas(c.at)) }

// ReplicasOf counts the host's replicas of one service.
func (c Candidate) ReplicasOf(service string) int {
	if i, found := c.usage.serviceIndex[service]; found {
		return int(c.usage.perService[i].get(c.at))
	}
	return 0
}

func (u *usage) candidate(p, h int32) Candidate {
	return Candidate{Service: u.serviceOf(p).Service, Partition: u.number(p), Host: &u.hosts[h].Host.Host, usage: u, at: h}
}

// checkConstraints returns the first refusal of the caller's constraints.
func (u *usage) checkConstraints(p, h int32) Refusal {
	for _, constraint := range u.opt.Constraints {
		if r := constraint(u.candidate(p, h)); r != (Refusal{}) {
			return r
		}
	}
	return Refusal{}
}

func (u *usage) constraintsAllow(p, h int32) bool { return u.checkConstraints(p, h) == Refusal{} }

// callerCost returns the weighted cost of the caller's preferences.
func (u *usage) callerCost(p, role, h int32) float64 {
	sum := 0.0
	for _, preference := range u.opt.Preferences {
		// The comparison also leaves out NaN.
		if cost := preference.Cost(u.candidate(p, h), u.roleName(p, role)); cost > 0 {
			sum += mul(preference.Weight, min(cost, 1))
		}
	}
	return sum
}
