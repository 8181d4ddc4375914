package placement

import "github.com/billet-sched/billet/internal/placement/fleet"

// TrialHost is a copy of a host on which to try what would fit once some work had gone.
// Reservations, thresholds and a pause play no part in it.
type TrialHost struct{ host *fleet.Host }

// NewTrialHost copies a host.
func NewTrialHost(h *fleet.Host) TrialHost {
	t := TrialHost{h.Clone()}
	t.host.ReservedFor = ""
	t.host.Paused = false
	return t
}

// Remove takes a task or a replica off the host.
func (t TrialHost) Remove(claim string) { t.host.Release(claim) }

// FitsWithout reports whether d would fit if some tasks were gone. It leaves the copy as it is.
func (t TrialHost) FitsWithout(d *Demand, tasks []string) bool {
	defer t.host.SetHold(t.host.Hold())
	for _, task := range tasks {
		defer t.host.Take(t.host.Claim(task))
		t.host.Release(task)
	}
	return t.Fits(d)
}

// Add places d if it fits.
func (t TrialHost) Add(d *Demand) bool {
	choice, ok := Offer(t.host, d.withoutThresholds(), "")
	if ok {
		t.host.Take(d.claimOn(choice.GPUs))
	}
	return ok
}

// Fits reports whether the demands fit together. It leaves the copy as it is.
func (t TrialHost) Fits(demands ...*Demand) bool {
	if len(demands) == 0 {
		return true
	}
	if len(demands) == 1 {
		return Fits(t.host, demands[0].withoutThresholds())
	}
	defer t.host.SetHold(t.host.Hold())
	if !t.Add(demands[0]) {
		return false
	}
	defer t.Remove(demands[0].Task)
	return t.Fits(demands[1:]...)
}
