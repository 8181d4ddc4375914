package supervisor

import (
	"time"

	"github.com/billet-sched/billet/internal/platform/uptime"
	"github.com/billet-sched/billet/internal/platform/wakeup"
)

const reasonFenced = "killed, as it still led after its host's lease had lapsed"

// SetFence tells the supervisor the current term and its fence. Repeats cost nothing.
func (r *Runner) SetFence(f Fence) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if f != r.fence {
		r.fence = f
		r.put(command{Fence: &f})
	}
}

// Retag replaces an attempt's Tag, before any later command takes effect.
func (r *Runner) Retag(key string, tag Tag) { r.send(command{Retag: key, Tag: &tag}) }

func (s *supervisor) setFence(f Fence) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fence = f
	for a, own := range s.fenced {
		if own.Term == f.Term || f.At < own.At {
			s.fenced[a] = Fence{Term: own.Term, At: f.At}
		}
	}
	wakeup.Poke(s.refenced)
}

func (s *supervisor) retag(key string, tag Tag) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.attempts[key]; a != nil && !a.status.Over() {
		s.tag(a, tag)
	}
}

// tag gives a running attempt its tag. The caller holds mu.
func (s *supervisor) tag(a *attempt, tag Tag) {
	a.status.Note = tag.Note
	switch {
	case tag.Term == "":
		delete(s.fenced, a)
	case tag.Term == s.fenced[a].Term:
	case tag.Term == s.fence.Term && uptime.Now() < s.fence.At:
		s.fenced[a] = s.fence
		wakeup.Poke(s.refenced)
	default:
		a.killFor(reasonFenced)
	}
}

func (s *supervisor) enforceFences() {
	for {
		var timer <-chan time.Time
		if next := s.killOverdue(); next != 0 {
			timer = time.After(uptime.Wait(next))
		}
		select {
		case <-timer:
		case <-s.refenced:
		}
	}
}

// killOverdue returns the next fence, or zero.
func (s *supervisor) killOverdue() (next time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := uptime.Now()
	for a, f := range s.fenced {
		if f.At <= now {
			a.killFor(reasonFenced)
			delete(s.fenced, a)
		} else if next == 0 || f.At < next {
			next = f.At
		}
	}
	return next
}

func (a *attempt) killFor(reason string) {
	select {
	case a.kill <- reason:
	default:
	}
}
