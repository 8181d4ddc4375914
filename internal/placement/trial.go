package placement

import "github.com/billet-sched/billet/internal/placement/fleet"

// TrialHost is a copy of a host on which to try what would fit once some work had gone.
// Reservations, thresholds and a pause play no part in it.
type TrialHost struct{ host *fleet.Host }

// NewTrialHost copies a host.
func NewTrialHost(h *fleet.Host) TrialHost {
	s := TrialHost{h.Clone()}
	s.host.ReservedFor = ""
	s.host.Paused = false
	return s
}

// Remove takes a task or a replica off the host.
func (s TrialHost) Remove(claim string) { s.host.Release(claim) }

// FitsWithout reports whether d would fit if some tasks were gone. It leaves the copy as it is.
func (s TrialHost) FitsWithout(d *Demand, tasks []string) bool {
	defer s.host.SetHold(s.host.Hold())
	for _, task := range tasks {
		defer s.host.Take(s.host.Claim(task))
		s.host.Release(task)
	}
	return s.Fits(d)
}

// Add places d if it fits.
func (s TrialHost) Add(d *Demand) bool {
	choice, ok := Offer(s.host, d.withoutThresholds(), "")
	if ok {
		s.host.Take(d.claimOn(choice.GPUs))
	}
	return ok
}

// Fits reports whether the demands fit together. It leaves the copy as it is.
func (s TrialHost) Fits(demands ...*Demand) bool {
	if len(demands) == 0 {
		return true
	}
	if len(demands) == 1 {
		return Fits(s.host, demands[0].withoutThresholds())
	}
	defer s.host.SetHold(s.host.Hold())
	if !s.Add(demands[0]) {
		return false
	}
	defer s.Remove(demands[0].Task)
	return s.Fits(demands[1:]...)
}
