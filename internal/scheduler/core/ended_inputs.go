package core

import (
	"iter"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
)

// EndedInputs yields the stored inputs of the kept tasks and arrays that have ended, each with the time of that end.
// TreesInUse yields each of them as often, so a tree that it yields more often than this has another use.
func (s *State) EndedInputs() iter.Seq2[protocol.Tree, time.Time] {
	return func(yield func(protocol.Tree, time.Time) bool) {
		for t := range s.replicated.Tasks.WithFiles() {
			if t.Open() {
				continue
			}
			ended, _ := t.OutputsSince()
			for _, in := range t.Spec().Inputs {
				if in.Manifest != "" && !yield(protocol.Tree{Owner: t.Owner(), Manifest: protocol.Digest(in.Manifest)}, ended) {
					return
				}
			}
		}
	}
}
