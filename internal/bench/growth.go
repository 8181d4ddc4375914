package bench

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"
)

// Sizes says on which pools to measure how a cost grows.
type Sizes struct {
	// Small and Large are numbers of hosts.
	Small, Large int
	// Runs is how many measurements each median is taken from.
	Runs int
	// Progress, unless nil, is told how the run is going.
	Progress func(format string, args ...any)
}

// Growth is one workload's cost on a small pool and on a large one.
type Growth struct {
	Workload string  `json:"workload"`
	Small    Reading `json:"small"`
	Large    Reading `json:"large"`
	// Ratio is the large pool's cost over the small one's.
	Ratio float64 `json:"ratio"`
}

// Reading is a cost on one pool.
type Reading struct {
	Hosts int `json:"hosts"`
	// CPUSeconds is the median processor time of one decision or one plan, garbage collection included.
	CPUSeconds float64 `json:"cpu_seconds"`
	// Replicas, Peak and Floor describe a plan.
	Replicas int     `json:"replicas,omitempty"`
	Peak     float64 `json:"peak,omitempty"`
	Floor    float64 `json:"floor,omitempty"`
}

// compare measures the sizes in turn, so that a change in the machine's speed touches both.
// Only one pool exists at a time, or the large one would set the pace of the collector for both.
func (s Sizes) compare(ctx context.Context, workload string, measure func(hosts int) (Reading, error)) (Growth, error) {
	g := Growth{Workload: workload}
	var costs [2][]float64
	for run := range s.Runs {
		if s.Progress != nil {
			s.Progress("%s: run %d of %d", workload, run+1, s.Runs)
		}
		for i, reading := range []*Reading{&g.Small, &g.Large} {
			hosts := []int{s.Small, s.Large}[i]
			r, err := measure(hosts)
			if ctx.Err() != nil {
				return Growth{}, ctx.Err()
			} else if err != nil {
				return Growth{}, fmt.Errorf("%s on %d hosts: %w", workload, hosts, err)
			}
			costs[i] = append(costs[i], r.CPUSeconds)
			slices.Sort(costs[i])
			r.Hosts = hosts
			r.CPUSeconds = (costs[i][run/2] + costs[i][(run+1)/2]) / 2
			*reading = r
		}
	}
	if g.Small.CPUSeconds > 0 {
		g.Ratio = g.Large.CPUSeconds / g.Small.CPUSeconds
	}
	return g, nil
}

// processorTime returns the processor time that this process spends while work runs.
func processorTime(work func()) time.Duration {
	now := func() time.Duration {
		var self syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &self) // It fails only for bad arguments.
		return time.Duration(self.Utime.Nano() + self.Stime.Nano())
	}
	before := now()
	work()
	return now() - before
}
