package placement

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Gang is tasks that get hosts together or not at all.
type Gang struct {
	// Name is used only in the words of a refusal.
	Name string
	// Members must be in the order of HardestFirst, and not empty.
	Members []*Demand

	// Select chooses a host for the member at an index of Members. If it is nil, Index.Select does.
	Select func(member int, d *Demand) (Choice, bool)
	// MayUseReserved returns the code under which the search may put a member on a reserved
	// host, or "" if it may not. If it is nil, the search leaves reserved hosts alone.
	MayUseReserved func(*fleet.Host, *Demand) activity.Code
	// AlwaysSearch runs the search after every failure of the planner. A gang with reservations needs
	// that: Select offers a reserved host only to the member that reserved it, the search to any member.
	AlwaysSearch bool
	// Terse leaves out of a refusal the reminder that the earlier members' room counts as taken.
	Terse bool
}

// HardestFirst is the order in which a gang's members are placed: the most constrained first, and then the largest.
func HardestFirst(a, b *api.Task) int {
	x, y := a.Request(), b.Request()
	return cmp.Or(
		countConstraints(b)-countConstraints(a),
		cmp.Compare(y[api.GPU], x[api.GPU]),
		cmp.Compare(y[api.CPU], x[api.CPU]),
		cmp.Compare(y[api.Memory], x[api.Memory]),
	)
}

func countConstraints(t *api.Task) int {
	n := len(t.Tags) + len(t.Require)
	if t.Zone+t.Pod+t.Cluster != "" {
		n++
	}
	if cmp.Or(t.Exclusivity, api.Shared) != api.Shared {
		n++
	}
	return n
}

// SelectGang chooses a host for every member, or for none. The planner places the members one by
// one. If that leaves one without room, a bounded search looks for another arrangement.
// Like Select, it changes no host.
func (x *Index) SelectGang(g Gang) Arrangement {
	return x.searchIfIncomplete(g, x.selectEach(g, nil))
}

// SelectGangOrDiagnose is SelectGang that also says why, if it finds no arrangement. The diagnosis is that
// of the first member that found no host once those before it had one. So it may say that waiting helps
// although the hosts could never hold the whole gang: GangAdvice tells.
func (x *Index) SelectGangOrDiagnose(g Gang) (Arrangement, Diagnosis) {
	var diagnosis Diagnosis
	choices := x.selectEach(g, func(d *Demand) { diagnosis = x.Diagnose(d) })
	found := x.searchIfIncomplete(g, choices)
	if found.Choices != nil {
		return found, Diagnosis{}
	}

	placed := len(choices)
	detail := fmt.Sprintf("gang %s starts whole, and %d of its %d members fit", g.Name, placed, len(g.Members))
	if found.GaveUp {
		detail += fmt.Sprintf("; the search for another arrangement met its bound of %d steps", maxSearchSteps)
	}
	lead := "For"
	if placed > 0 && !g.Terse {
		lead = "Counting that room as taken, for"
	}
	diagnosis.Summary = fmt.Sprintf("%s. %s %s, %s", detail, lead, g.Members[placed].Task, diagnosis.Summary)
	diagnosis.Reasons = slices.Concat(GangWaits(detail).Reasons, diagnosis.Reasons)
	return found, diagnosis
}

// GangWaits is the diagnosis of a gang that waits for a cause of its own, and not for one of the hosts'.
func GangWaits(detail string) Diagnosis {
	return Diagnosis{
		Summary:      detail + ".",
		Reasons:      []activity.Reason{{Code: activity.Gang, Hosts: []string{}, Detail: detail}},
		WaitingHelps: true,
	}
}

// selectEach places members in a dry run until one finds no host, and returns the choices of those before it.
// onFailure, unless nil, is called with that member while the others are still in their places.
func (x *Index) selectEach(g Gang, onFailure func(*Demand)) (choices []Choice) {
	choose := g.Select
	if choose == nil {
		choose = func(_ int, d *Demand) (Choice, bool) { return x.Select(d) }
	}
	x.dryRun(func(take func(*Demand, Choice)) {
		for i, d := range g.Members {
			choice, ok := choose(i, d)
			if !ok {
				if onFailure != nil {
					onFailure(d)
				}
				return
			}
			take(d, choice)
			choices = append(choices, choice)
		}
	})
	return choices
}

// searchIfIncomplete takes the planner's choices, and searches if they do not cover the gang.
func (x *Index) searchIfIncomplete(g Gang, choices []Choice) Arrangement {
	if len(choices) == len(g.Members) {
		return Arrangement{Choices: choices}
	}
	// The planner misses no arrangement if the first member fits nowhere, or if all members ask the same.
	if !g.AlwaysSearch && (len(choices) == 0 || Alike(g.Members)) {
		return Arrangement{}
	}
	return x.Arrange(g.Members, g.MayUseReserved)
}
