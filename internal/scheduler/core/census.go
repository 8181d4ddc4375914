package core

import (
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Census is a pool in numbers.
type Census struct {
	// Pending includes the tasks that wait for others. Active is the assigned and the running.
	Pending, Active int
	// LongestWait is that of the tasks that are first in their lines.
	LongestWait time.Duration
	Hosts       map[api.HostState]int
	// Capacity and Used are those of the hosts that are not lost.
	Capacity, Used api.Resources
	Queues         []activity.QueueStatus
	Services       []api.ServiceStatus
}

// Census takes time in proportion to the hosts, lines and replicas, not to the tasks.
func (s *State) Census(now time.Time) Census {
	c := Census{Hosts: map[api.HostState]int{}, Queues: s.Queues(), Services: slices.Collect(s.Services(""))}
	var capacity, used fleet.Amounts
	for _, h := range s.hosts {
		c.Active += len(h.active)
		c.Hosts[h.Status().State]++
		if !h.Lost {
			capacity, used = capacity.Plus(h.Capacity()), used.Plus(h.Used())
		}
	}
	c.Pending, c.Capacity, c.Used = s.openTasks-c.Active, capacity.Resources(), used.Resources()
	for _, l := range s.lines {
		if len(l.tasks) > 0 {
			c.LongestWait = max(c.LongestWait, now.Sub(l.first().pendingSince))
		}
	}
	return c
}
