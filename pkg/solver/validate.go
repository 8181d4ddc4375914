package solver

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
)

const (
	maxReplicas = 1 << 26
	// maxTotal keeps every sum of amounts within an int64.
	maxTotal = 1 << 61
)

// validate refuses what the solver could not compute with. The rules for a
// document's names and fields are package api's.
func validate(p Problem, o Options) error {
	faults := []error{validateOptions(o)}
	seen := map[string]bool{}
	for i := range p.Hosts {
		h := &p.Hosts[i]
		switch {
		case h.ID == "":
			faults = append(faults, fmt.Errorf("host %d has no id", i))
		case seen[h.ID]:
			faults = append(faults, fmt.Errorf("host %q is listed twice", h.ID))
		case !inRange(h.Capacity) || !inRange(h.Fixed) || h.MaxTasks < 0 || h.FixedTasks < 0:
			faults = append(faults, fmt.Errorf("host %q has an amount that is negative or too large", h.ID))
		}
		seen[h.ID] = true
	}
	clear(seen)
	replicas := 0
	demand := map[string]float64{}
	for i := range p.Services {
		s := &p.Services[i]
		err := validateService(s)
		if seen[s.Name] {
			err = errors.New("it is listed twice")
		}
		seen[s.Name] = true
		if err != nil {
			faults = append(faults, fmt.Errorf("service %q: %w", s.Name, err))
			continue
		}
		replicas += s.PartitionCount() * min(s.ReplicaCount(), maxReplicas+1)
		// A host holds a partition once, so this bounds what any host holds.
		for name, q := range s.Resources {
			demand[name] += mul(float64(q), float64(s.PartitionCount()))
		}
		for _, own := range s.PartitionResources {
			for name, q := range own {
				demand[name] += float64(q)
			}
		}
	}
	if replicas > maxReplicas {
		faults = append(faults, fmt.Errorf("the services have more than %d replicas", maxReplicas))
	}
	for _, name := range slices.Sorted(maps.Keys(demand)) {
		if demand[name] > maxTotal {
			faults = append(faults, fmt.Errorf("the services together ask for more %s than can be counted", name))
		}
	}
	return errors.Join(faults...)
}

func inRange(r api.Resources) bool {
	for _, q := range r {
		if q < 0 || q > 2*maxTotal {
			return false
		}
	}
	return true
}

func validateService(s *api.Service) error {
	switch {
	case s.Name == "":
		return errors.New("it has no name")
	case s.Partitions < 0 || s.Partitions > maxReplicas:
		return fmt.Errorf("partitions must be from 0 to %d", maxReplicas)
	case s.MaxPerHost < 0:
		return errors.New("max_per_host is negative")
	case !inRange(s.Resources):
		return errors.New("an amount is negative or too large")
	}
	for _, own := range s.PartitionResources {
		if !inRange(own) {
			return errors.New("a partition's amount is negative or too large")
		}
	}
	seen := map[string]bool{}
	for i, role := range s.AllRoles() {
		least := 0
		if i == 0 {
			least = 1
		}
		if role.Count < least || role.Count > maxReplicas {
			return fmt.Errorf("the count of role %q must be from %d to %d", role.Name, least, maxReplicas)
		}
		if seen[role.Name] {
			return fmt.Errorf("role %q is listed twice", role.Name)
		}
		seen[role.Name] = true
	}
	return nil
}

func validateOptions(o Options) error {
	unusable := func(x float64) bool { return x < 0 || math.IsNaN(x) || math.IsInf(x, 0) }
	outside := func(n *int) bool { return n != nil && (*n < 0 || *n > 1000) }
	switch w := o.Weights; {
	case o.Strategy != "" && o.Strategy != api.Search && o.Strategy != api.Greedy:
		return fmt.Errorf("unknown strategy %q: use %s or %s", o.Strategy, api.Search, api.Greedy)
	case outside(o.Evenness) || outside(o.LessMovement):
		return errors.New("evenness and less_movement run from 0 to 1000")
	case o.Tolerance != nil && unusable(*o.Tolerance):
		return errors.New("tolerance must be a number from 0 up")
	case o.MaxMoves != nil && *o.MaxMoves < 0 || o.MaxSteps < 0:
		return errors.New("a limit on moves or steps is negative")
	case w != nil && slices.ContainsFunc([]float64{w.Utilisation, w.TopUtilisation, w.HostCount, w.ServiceCount, w.Stay, w.Baseline}, unusable):
		return errors.New("a weight must be a number from 0 up")
	case slices.ContainsFunc(o.Preferences, func(p Preference) bool { return p.Cost == nil || unusable(p.Weight) }):
		return errors.New("a preference needs a cost function, and a weight from 0 up")
	case slices.ContainsFunc(o.Filters, func(f Filter) bool { return f == nil }),
		slices.ContainsFunc(o.Constraints, func(c Constraint) bool { return c == nil }):
		return errors.New("a filter or a constraint is nil")
	}
	return nil
}
