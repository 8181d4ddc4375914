package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/billet-sched/billet/pkg/api"
)

// documentRun is a pool with a document's settings and hosts, to which its tasks are to be submitted.
type documentRun struct {
	*harness
	settings api.Settings
	hosts    []api.Host
	tasks    []api.Task
	events   *subscriber
	agents   *agents
	assigned []*api.Event
	// unstarted maps the assigned tasks whose `started` event has not come to their hosts.
	unstarted map[string]string
}

// newDocumentRun returns once every host is up and knows it. With starts, agents report each start.
func newDocumentRun(ctx context.Context, doc api.Document, opts Options, starts bool) (s *documentRun, err error) {
	s = &documentRun{settings: cmp.Or(doc.Settings, new(api.Settings)).WithDefaults(), hosts: doc.Hosts, unstarted: map[string]string{}}
	s.tasks, err = runnable(doc)
	if err != nil {
		return nil, err
	}
	s.harness, err = newHarness(ctx, opts, tuning{})
	if err != nil {
		return nil, err
	}
	if err := s.join(starts); err != nil {
		defer s.close()
		return nil, s.rootCause(err)
	}
	return s, nil
}

func (s *documentRun) join(starts bool) (err error) {
	if err := s.client.ApplySettings(s.ctx, s.settings); err != nil {
		return fmt.Errorf("apply the settings: %w", err)
	}
	s.events, err = s.subscribe()
	if err != nil {
		return err
	}
	s.progressf("simulating %d hosts", len(s.hosts))
	s.agents, err = s.simulate(s.hosts, behaviour{starts: starts})
	if err != nil {
		return err
	}
	up := 0
	if err := s.events.until(func(e *api.Event) bool {
		if e.Kind == api.EventHostUp {
			up++
		}
		return up == len(s.hosts)
	}); err != nil {
		return fmt.Errorf("wait for the hosts: %w", err)
	}
	return s.agents.await(func() error {
		if s.agents.joined < len(s.hosts) {
			return fmt.Errorf("only %d of %d hosts had their first order", s.agents.joined, len(s.hosts))
		}
		return nil
	})
}

// follow reads events until each task is assigned or waits, and calls assigned for each assignment.
func (s *documentRun) follow(assigned func(*api.Event)) error {
	undecided := make(map[string]bool, len(s.tasks))
	for i := range s.tasks {
		undecided[s.tasks[i].ID] = true
	}
	return s.rootCause(s.events.until(func(e *api.Event) bool {
		if e.Kind == api.EventAssigned {
			assigned(e)
		}
		s.note(e)
		delete(undecided, e.Task)
		if len(undecided)%32 == 0 {
			s.throttledProgressf("%d of %d tasks are placed or wait", len(s.tasks)-len(undecided), len(s.tasks))
		}
		return len(undecided) == 0
	}))
}

func (s *documentRun) note(e *api.Event) {
	switch e.Kind { //nolint:exhaustive // Nothing else may happen in this run.
	case api.EventAssigned:
		s.assigned = append(s.assigned, e)
		if s.agents.starts {
			s.unstarted[e.Task] = e.Host
		}
	case api.EventStarted:
		if host, awaited := s.unstarted[e.Task]; !awaited || host != e.Host {
			s.fail(fmt.Errorf("task %s started on %s twice, or without being assigned there", e.Task, e.Host))
		}
		delete(s.unstarted, e.Task)
	case api.EventQueued, api.EventReserved:
	default:
		s.fail(fmt.Errorf("unexpected %s event: %s%s %s", e.Kind, e.Task, e.Host, e.Reason))
	}
}

// awaitStarts reads events until each assigned task has started, if agents report that.
func (s *documentRun) awaitStarts() error {
	if len(s.unstarted) == 0 {
		return nil
	}
	if err := s.events.until(func(e *api.Event) bool {
		s.note(e)
		return len(s.unstarted) == 0
	}); err != nil {
		return fmt.Errorf("%d tasks have no started event: %w", len(s.unstarted), s.rootCause(err))
	}
	return nil
}

func (s *documentRun) verify() error {
	s.progressf("verifying")
	if err := errors.Join(s.awaitStarts(), s.agents.confirm(s.assigned), verify(s.settings, s.hosts, s.tasks, s.assigned)); err != nil {
		return fmt.Errorf("the result is wrong: %w", s.rootCause(err))
	}
	return context.Cause(s.ctx)
}
