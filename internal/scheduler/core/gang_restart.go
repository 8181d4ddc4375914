package core

import (
	"fmt"
	"slices"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/pkg/api"
)

// A gang starts again whole, since its members wait for one another. A task that has succeeded cannot
// run again, so a member that exits with 0 while the gang may still restart is only done: it gives up
// its claim and stays running. It succeeds once no restart can follow, and otherwise runs again.

// done reports whether a task is such a member. No other running member has an exit code.
func (t *task) done() bool { return t.gang != nil && t.state == api.Running && t.exitCode != nil }

// restarting reports whether a member of a gang that has started has gone back to wait.
func (g *gang) restarting() bool {
	return slices.ContainsFunc(g.members, func(t *task) bool { return t.state == api.Pending })
}

// mayRestart reports whether any member but one waits, or would be retried if it failed.
func (g *gang) mayRestart(but *task) bool {
	return slices.ContainsFunc(g.members, func(t *task) bool {
		retriable := t.active() && !t.cancelling() && (t.free || t.spent < t.spec.Retries)
		return t != but && (retriable || t.state == api.Pending)
	})
}

// memberSucceeded deals with a member that has exited with 0.
func (s *State) memberSucceeded(t *task, reason string) {
	g := t.gang
	switch {
	case t.cancelling():
		asked := t.stopping
		s.end(t, succeeded, new(0), reason)
		if g.mayRestart(t) {
			s.cancelGang(g, fmt.Sprintf("cancelled with gang %s, as %s was being %s", t.spec.Gang, t.id, asked))
		}
		s.endDone(g)
	case g.restarting():
		s.restartMember(t, t.stopping)
	case g.mayRestart(t):
		c := t.change(memberDone)
		c.ExitCode, c.RunTime = new(0), t.runTime
		s.decide(c)
	default:
		s.endDone(g)
		s.end(t, succeeded, new(0), reason)
	}
}

func (s *State) applyMemberDone(t *task, c *Change) {
	s.release(t)
	t.own().stopping, t.evicted, t.free = "", false, false
	s.setTaskState(t, api.Running)
	t.exitCode, t.runTime = new(0), c.RunTime
	t.setReason("it has exited with code 0, and succeeds unless its gang starts again")
}

// endDone lets the members that are done succeed, once no restart can follow.
func (s *State) endDone(g *gang) {
	for _, t := range g.members {
		if t.done() {
			s.end(t, succeeded, t.exitCode, "")
		}
	}
}

// restartMember has a member follow one that has gone back to wait. One fault costs the gang one retry.
func (s *State) restartMember(t *task, reason string) {
	c := t.change(retrying)
	c.Free, c.Reason = true, reason
	s.requeue(t, c)
}

// regroup has the other members follow one that has gone back to wait.
func (s *State) regroup(t *task) {
	reason := fmt.Sprintf("gang %s starts again, after %s", t.spec.Gang, t.id)
	for _, other := range t.gang.members {
		switch {
		case other.done():
			c := other.change(retrying)
			c.Free, c.Reason, c.Avoid, c.RunTime = true, reason, t.gang.avoid, other.runTime
			s.decide(c)
			s.noteFresh(other)
		case other.active() && other.stopping == "":
			s.halt(other, reason, displacing)
		}
	}
}

// gangAvoids returns the hosts that a member stays off after a change that has it go back to wait.
//
// A host that has failed or declined one member would do so to the next, so all stay off it if the
// other hosts could hold the gang. Failing that only the member does, if the gang could start so.
func (s *State) gangAvoids(t *task, c *Change) []string {
	g := t.gang
	if g.restarting() {
		return g.avoid
	}
	hosts := c.Avoid
	if c.Declined {
		hosts = s.hostsToAvoid(t, failed)
	}
	g.avoid = nil
	if len(hosts) == 0 {
		return nil
	}
	last := hosts[len(hosts)-1:]
	for _, avoid := range [][]string{hosts, last} {
		if s.index.ArrangeIdle(s.demandsAvoiding(g.members, avoid)).Choices != nil {
			g.avoid = avoid
			return avoid
		}
	}
	demands := s.demandsAvoiding(g.members, nil)
	demands[slices.Index(g.members, t)] = s.demandAvoiding(t, last)
	if s.index.ArrangeIdle(demands).Choices == nil {
		return nil
	}
	return last
}

func (s *State) demandsAvoiding(tasks []*task, hosts []string) []*placement.Demand {
	demands := make([]*placement.Demand, len(tasks))
	for i, t := range tasks {
		demands[i] = s.demandAvoiding(t, hosts)
	}
	return demands
}

// disband ends the gang of a member that has ended without success.
func (s *State) disband(t *task) {
	s.cancelGang(t.gang, fmt.Sprintf("cancelled with gang %s, as %s ended as %s", t.spec.Gang, t.id, t.state))
}

// cancelGang cancels the members that have not ended. The results of those that are done stand.
func (s *State) cancelGang(g *gang, reason string) {
	if g.doomed {
		return
	}
	g.doomed = true
	s.endDone(g)
	for _, t := range g.members {
		s.cancel(t, reason)
	}
	s.gangs.unpark(g)
}
