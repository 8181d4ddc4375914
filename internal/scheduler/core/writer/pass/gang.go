package pass

import (
	"fmt"
	"slices"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/activity"
)

// demands returns what each of a unit asks.
func (p *Scheduler) demands(unit []*task.Task) []*placement.Demand {
	demands := make([]*placement.Demand, len(unit))
	for i, t := range unit {
		shared, _ := p.Tasks.SharedDemand(t)
		demands[i] = new(*shared)
		demands[i].Task = t.ID()
	}
	return demands
}

// gangRequest describes a gang's waiting members to placement, with the reserved hosts that they may use.
func (p *Scheduler) gangRequest(unit []*task.Task) placement.Gang {
	first := unit[0]
	return placement.Gang{
		Name:         first.Spec().Gang,
		Members:      p.demands(unit),
		AlwaysSearch: first.Reservation() != nil,
		Select:       func(member int, d *placement.Demand) (placement.Choice, bool) { return p.chooseOne(unit[member], d) },
		MayUseReserved: func(account *fleet.Host, d *placement.Demand) activity.Code {
			r := p.Tasks.ReservationOn(p.Hosts.Of(account))
			if r.First().Gang() == first.Gang() {
				return activity.Reservation
			}
			return p.rightToUse(r, first.Class(), d)
		},
	}
}

// chooseForGang finds a host for each member, or returns nil. It does not try if the
// gang's group has just failed, or if the pass has no time left for gangs.
func (p *Scheduler) chooseForGang(c *class, unit []*task.Task) ([]placement.Choice, *gangGroup) {
	group := p.groupOf(c, unit)
	// Gangs with reservations are few, and their hosts stand idle, so there is always time for them.
	if p.hopeless(group) || !p.gangs.mayTry() && c.Reserved() == 0 {
		return nil, group
	}
	found := p.Index.SelectGang(p.gangRequest(unit))
	if found.Choices == nil {
		p.gangs.noteFailure(group, p.Hosts.Version(), found.GaveUp, len(unit)+found.Steps)
	}
	return found.Choices, group
}

// DiagnoseGang says why a member of a gang waits for a host.
func (p *Scheduler) DiagnoseGang(t *task.Task) placement.Diagnosis {
	unit, name := t.Unit(), t.Spec().Gang
	if len(unit) < t.Gang().Open() {
		return placement.GangWaits(whyIncomplete(t.Gang(), name))
	}
	request := p.gangRequest(unit)
	for i, d := range request.Members {
		request.Members[i] = d.WithoutPack() // An explanation must make no difference to later decisions.
	}
	found, d := p.Index.SelectGangOrDiagnose(request)
	switch {
	case found.Choices == nil:
		if d.WaitingHelps && t.Reservation() == nil {
			p.overruleIfTooLarge(&d, unit)
		}
		return d
	case t.Reservation() != nil || p.Limit(t.Class()).Code != "":
		return placement.Diagnosis{Summary: "hosts can take the whole gang.", WaitingHelps: true}
	}
	return placement.GangWaits(fmt.Sprintf("hosts can take gang %s, and it is tried again within moments", name))
}

// overruleIfTooLarge says that waiting does not help after all, if the hosts could never hold all of a gang's members.
func (p *Scheduler) overruleIfTooLarge(d *placement.Diagnosis, members []*task.Task) {
	advice, sure := p.Index.GangAdvice(p.Tasks.DemandsAvoiding(members, nil))
	if advice != "" && (sure || p.hostsToReserve(members, anyHost) == nil) {
		d.SetWaitingFutile(advice)
	}
}

// DiagnoseLater says what will block a task once those in its After have ended.
func (p *Scheduler) DiagnoseLater(t *task.Task) placement.Diagnosis {
	d := p.Index.Diagnose(p.Tasks.Demand(t))
	if t.Gang() != nil && d.WaitingHelps {
		whole := placement.GangWaits(fmt.Sprintf("gang %s starts whole", t.Spec().Gang))
		p.overruleIfTooLarge(&whole, t.Gang().Members())
		if !whole.WaitingHelps {
			return whole
		}
	}
	return d
}

// whyIncomplete says which members a gang lacks in its class.
func whyIncomplete(g *task.Gang, name string) string {
	stopping := 0
	for _, t := range g.Members() {
		if t.Active() {
			stopping++
		}
	}
	if stopping > 0 {
		return fmt.Sprintf("gang %s starts again once %d of its members have stopped", name, stopping)
	}
	if i := slices.IndexFunc(g.Members(), (*task.Task).Delayed); i >= 0 {
		return fmt.Sprintf("gang %s starts again after the pause before the next attempt of %s", name, g.Members()[i].ID())
	}
	return fmt.Sprintf("gang %s starts once all its members are ready", name)
}
