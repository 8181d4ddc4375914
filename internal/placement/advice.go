package placement

import (
	"fmt"
	"strings"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
)

// outOfService reports whether a cause is one that an operator can end, on a host that may otherwise suit the task.
func outOfService(code activity.Code) bool {
	switch code { //nolint:exhaustive // The rest are temporary, or are the task's to change.
	case activity.HostLost, activity.HostDraining, activity.HostDisabled, activity.MissingFeature,
		activity.ZoneDisabled, activity.PodDisabled, activity.ClusterDisabled:
		return true
	}
	return false
}

// remedy says what would put a host back in service for d, and returns "" if it is in service.
func remedy(h *fleet.Host, d *Demand) string {
	var steps []string
	runFilters(h, d, func(r refusal) bool {
		switch r.code { //nolint:exhaustive // These are the causes of outOfService.
		case activity.HostLost:
			steps = append(steps, "it is lost")
		case activity.HostDraining:
			steps = append(steps, fmt.Sprintf(`it is %s, which "billet drain %s --undo" ends`, drainState(h), h.ID()))
		case activity.HostDisabled:
			steps = append(steps, "it is disabled, so take \"disabled\" out of its description")
		case activity.MissingFeature:
			steps = append(steps, "its agent lacks feature "+r.subject+", so "+fleet.Remedy(r.subject))
		case activity.ZoneDisabled, activity.PodDisabled, activity.ClusterDisabled:
			steps = append(steps, fmt.Sprintf(`it is %s, %s, which "billet settings apply" can enable`, r.phrase(), foundInstead(r, h)[0]))
		}
		return true
	})
	if steps == nil {
		return ""
	}
	if len(steps) == 1 && h.Lost {
		return "Waiting helps only if a lost host, such as " + h.ID() + ", returns."
	}
	return fmt.Sprintf("Waiting helps only if host %s can be used: %s.", h.ID(), strings.Join(steps, "; "))
}

func drainState(h *fleet.Host) string {
	if h.Tasks() > 0 {
		return "draining"
	}
	return "drained"
}

// advice says whether waiting helps. restorable, unless nil, is a host that would suit d if it were in service.
func advice(nearest distance, restorable *fleet.Host, d *Demand) string {
	h := nearest.host
	switch {
	case nearest.lasting == 0 && h.Quarantine != "":
		return fmt.Sprintf(`Waiting can help: %s is nearest. It is quarantined, which "billet drain %[1]s --undo" ends at once.`, h.ID())
	case nearest.lasting == 0:
		return "Waiting can help: " + h.ID() + " is nearest."
	case restorable != nil:
		return remedy(restorable, d)
	}
	return "Waiting will not help: change the task, or add a host that suits it."
}

// SetWaitingFutile marks a diagnosis as one in which waiting does not help, and replaces the advice that ends its summary.
func (d *Diagnosis) SetWaitingFutile(advice string) {
	causes, _, _ := strings.Cut(d.Summary, " Waiting can help")
	d.Summary, d.WaitingHelps = causes+" "+advice, false
}

// GangAdvice says why waiting does not help a gang, and returns "" if it does. It is not sure if its search met the bound.
func (x *Index) GangAdvice(members []*Demand) (advice string, sure bool) {
	idle := x.ArrangeIdle(members)
	if idle.Choices != nil {
		return "", true
	}
	if idle.GaveUp {
		return fmt.Sprintf("Waiting may never help: even on empty hosts, the search for an arrangement met its bound of %d steps. "+
			"Make the members more alike, or add a host.", maxSearchSteps), false
	}
	for i, choice := range x.arrangeRestored(members).Choices {
		if text := remedy(choice.Host, members[i]); text != "" {
			return text, true
		}
	}
	return "Waiting will not help: the hosts could not hold the gang even if they were empty.", true
}
