package core

import (
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
)

// printOnlyEndedInputs finds the trees that may make way, as the file store does.
func (s *story) printOnlyEndedInputs() {
	uses := map[protocol.Tree]int{}
	for tree := range s.writer.TreesInUse() {
		uses[tree]++
	}
	var names []string
	for tree := range s.writer.EndedInputs() {
		if uses[tree]--; uses[tree] <= 0 {
			names = append(names, nameOf(tree.Manifest))
		}
	}
	slices.Sort(names)
	s.printf("%s\n", names)
}
