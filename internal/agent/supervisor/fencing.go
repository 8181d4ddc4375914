package supervisor

import (
	"time"

	"github.com/billet-sched/billet/internal/platform/uptime"
	"github.com/billet-sched/billet/internal/platform/wakeup"
)

// A replica may lead only while its host holds a lease. The agent passes each renewal on as a Deadline,
// and the supervisor kills the leaders when that passes, even if the agent hangs or has died.

const reasonFenced = "killed, as it still led after its host's lease had lapsed"

// SetDeadline tells the supervisor the current term and its deadline. Repeats cost nothing.
func (c *Client) SetDeadline(d Deadline) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d != c.deadline {
		c.deadline = d
		c.put(command{Deadline: &d})
	}
}

// Retag replaces an attempt's Tag, before any later command takes effect.
func (c *Client) Retag(key string, tag Tag) { c.send(command{Retag: key, Tag: &tag}) }

func (s *server) setDeadline(d Deadline) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deadline = d
	for a, own := range s.deadlines {
		if own.Term == d.Term || d.At < own.At {
			s.deadlines[a] = Deadline{Term: own.Term, At: d.At}
		}
	}
	wakeup.Poke(s.deadlinesChanged)
}

func (s *server) retag(key string, tag Tag) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.attempts[key]; a != nil && !a.status.Over() {
		s.tag(a, tag)
	}
}

// tag gives a running attempt its tag. The caller holds mu.
func (s *server) tag(a *attempt, tag Tag) {
	a.status.Note = tag.Note
	switch {
	case tag.Term == "":
		delete(s.deadlines, a)
	case tag.Term == s.deadlines[a].Term:
	case tag.Term == s.deadline.Term && uptime.Now() < s.deadline.At:
		s.deadlines[a] = s.deadline
		wakeup.Poke(s.deadlinesChanged)
	default:
		a.kill(reasonFenced)
	}
}

func (s *server) enforceDeadlines() {
	for {
		var timer <-chan time.Time
		if next := s.killOverdue(); next != 0 {
			timer = time.After(uptime.Wait(next))
		}
		select {
		case <-timer:
		case <-s.deadlinesChanged:
		}
	}
}

// killOverdue returns the next deadline, or zero.
func (s *server) killOverdue() (next time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := uptime.Now()
	for a, d := range s.deadlines {
		if d.At <= now {
			a.kill(reasonFenced)
			delete(s.deadlines, a)
		} else if next == 0 || d.At < next {
			next = d.At
		}
	}
	return next
}
