package core

import (
	"slices"
	"time"
)

// keepAtLeast outranks Config.KeepTasks, so that whoever waits on a burst of
// tasks can still read their results.
const keepAtLeast = time.Minute

// Tick does what depends on time alone. Call it a few times a second, after the
// step's other inputs.
func (s *State) Tick() {
	if s.mustering {
		s.callRoll()
		return
	}
	s.reviewStanding()
	s.vacate()
	s.giveUpStalled()
	s.forgive()
	s.endDelays()
	s.retryGangs()
	// The task that a queue gave way to may since have lost its host, which nothing announces.
	for _, q := range s.queues {
		q.unstall()
	}
	s.place()
	s.preempt()
	s.reconsiderReservations()
	s.reserve()
	s.forgetOld()
	s.forgetHosts()
}

func (s *State) forgetOld() {
	n := 0
	for ; n < len(s.ended); n++ {
		age := s.now.Sub(s.ended[n].ended)
		if age < s.cfg.KeepFor && (len(s.ended)-n <= s.cfg.KeepTasks || age < keepAtLeast) {
			break
		}
	}
	if n > 0 {
		s.decide(Change{Kind: forgotten, Count: n})
	}
}

// remember counts an attempt that has ended, and was never assigned in this state.
func (s *State) remember(t *task, h *host) {
	s.index.Remember(h.Host, t.owner)
	h.kept++
}

func (s *State) applyForgotten(n int) {
	for _, t := range s.ended[:n] {
		t.forgotten = true
		for _, a := range t.attempts {
			s.index.Forget(a.host.Host, t.owner)
			a.host.kept--
		}
		delete(s.tasks, t.id)
		s.noteForgotten(t)
	}
	clear(s.ended[:n])
	s.ended = s.ended[n:]
	if len(s.arrivals) > 2*len(s.tasks) {
		s.arrivals = slices.DeleteFunc(s.arrivals, func(t *task) bool { return t.forgotten })
	}
}
