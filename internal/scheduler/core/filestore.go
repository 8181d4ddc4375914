package core

import (
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
)

// Resyncing reports whether a new writer is still hearing from the hosts, which may run work that the ledger has lost.
func (s *State) Resyncing() bool { return s.asWriter().resync.Resyncing() }

// Refuse returns an error for a document of a Submission, which is then rejected with a code.
func Refuse(code protocol.Code, format string, args ...any) error {
	return step.Refuse(code, format, args...)
}
