package supervisor

import (
	"log"
	"maps"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/agent/output"
)

// agentAbsence is how long followers' leases last while no agent is attached, since they cannot be renewed then.
const agentAbsence = 30 * time.Minute

func (s *server) openLog(name string, limit int64) {
	if s.logs[name] != nil {
		return
	}
	s.logs[name] = output.NewLog(s.dir.SharedLog(name), limit, s.notifyGrowth(name))
	if err := s.dir.MakePersistent(s.dir.SharedLog(name)); err != nil {
		log.Printf("open the output of %s: %v", name, err)
	}
}

func (s *server) closeLog(name string) {
	s.diskLimits.Delete(name)
	if shared := s.logs[name]; shared != nil {
		delete(s.logs, name)
		if err := shared.Close(); err != nil {
			log.Printf("store the output of %s: %v", name, err)
		}
	}
}

func (s *server) findOutput(key string) *output.Log {
	if a := s.find(key); a != nil {
		return a.output
	}
	return s.logs[key]
}

// notifyGrowth returns what tells the agent of new output under a key.
func (s *server) notifyGrowth(key string) func() {
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.agent != nil {
			s.agent.put(event{Grew: key})
		}
	}
}

// extendLeases is for when an agent comes or goes.
func (s *server) extendLeases(extra time.Duration) {
	s.mu.Lock()
	attempts := slices.Collect(maps.Values(s.attempts))
	s.mu.Unlock()
	for _, a := range attempts {
		if a.output != nil {
			a.output.ExtendLeases(extra)
		}
	}
}
