package sandbox

import (
	"cmp"
	"errors"
	"reflect"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/tempdir"
)

// The host changes while a sandbox lives. The pool keeps its plan up to date, and has each
// sandbox follow that before an attempt starts there, and every tendEvery.

// SetPolicy gives later attempts new sandboxes if the policy has changed. The old ones hide what it hides too.
func (p *Pool) SetPolicy(policy Policy) {
	p.planning.Lock()
	if !reflect.DeepEqual(policy, p.policy) {
		p.policy = policy
		p.mu.Lock()
		clear(p.current)
		p.mu.Unlock()
	}
	p.planning.Unlock()
	logFailure(p.followAll())
}

// updatePlan makes the plan again if the host has changed. The caller holds planning.
func (p *Pool) updatePlan(tempDir string) error {
	if root := tempdir.RootOf(tempDir); tempDir != "" && root != p.tempRoot {
		if err := p.replan(); err != nil {
			return err
		}
		// Nothing may be put in a new root that another owner's sandbox shows.
		if err := p.eachOpen(func(s *sandbox) error { return p.follow(s, p.plan.Load(), false) }); err != nil {
			return err
		}
		p.tempRoot = root
	}
	last := p.plan.Load()
	if hasEvent(p.mountChanges, unix.POLLPRI) || last == nil || slices.ContainsFunc(last.listings, listing.outdated) {
		return p.replan()
	}
	return nil
}

// replan keeps the plan if the new one is the same. The caller holds planning.
func (p *Pool) replan() error {
	if p.policy.DataDir == "" {
		return errors.New("the agent has not said what to hide")
	}
	made, err := makePlan(p.policy)
	if !reflect.DeepEqual(made, p.plan.Load()) {
		p.plan.Store(made)
	}
	return err
}

// catchUp shows an attempt that is about to start what has appeared on the host.
func (p *Pool) catchUp(s *sandbox) {
	if s.caughtUp.Load() == p.plan.Load() {
		return
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	if latest := p.plan.Load(); latest != nil && latest != s.caughtUp.Load() {
		logFailure(p.follow(s, latest, true))
		s.caughtUp.Store(latest)
	}
}

// followAll hides in every sandbox what has appeared on the host, or been replaced, since it was made.
func (p *Pool) followAll() error {
	p.planning.Lock()
	err := p.replan()
	p.planning.Unlock()
	if err != nil {
		return err
	}
	return p.eachOpen(func(s *sandbox) error { return p.follow(s, cmp.Or(p.plan.Load(), s.view.plan), false) })
}

// follow is for a caller that holds the sandbox's changing.
func (p *Pool) follow(s *sandbox, latest *plan, withListings bool) error {
	changes := findImports(s.view.plan, latest)
	defer changes.close()
	return p.threads.run(s.ns, func() error { return s.view.follow(latest, changes, withListings) })
}
