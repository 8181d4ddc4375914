package filestore

import (
	"context"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
)

// Spare objects are kept only while there is room: the inputs of ended tasks, which make their owner's next upload
// shorter, and abandoned uploads, which could be resumed. Each sweep notes how old they are. A sender that still
// lacks room after a sweep has the next one remove the older half, and is refused only when none are left.

// uploadPause is how long an owner's clients must have put nothing for their earlier uploads to count as abandoned.
// One that was only slow learns from its commit that chunks are gone, and sends them again.
const uploadPause = 30 * time.Second

// everyOwner stands for the whole store among owners.
const everyOwner = ""

// cutoffs has a time for some owners. Their objects that have been spare since then or longer are the older half.
type cutoffs map[string]time.Time

// spares is one sweep's view of the spare objects.
type spares struct {
	// remove says which are to go.
	remove cutoffs
	// kept has, by owner, since when each of the others has been spare.
	kept map[string][]time.Time
}

// keep reports whether an object that is spare since some time stays.
func (s *spares) keep(owner string, since time.Time) bool {
	if !since.After(s.remove[owner]) || !since.After(s.remove[everyOwner]) {
		return false
	}
	s.kept[owner] = append(s.kept[owner], since)
	return true
}

// olderHalf returns the cutoffs that would remove half of what is kept, for the owners that have any.
func (s *spares) olderHalf() cutoffs {
	half := cutoffs{}
	var all []time.Time
	for owner, times := range s.kept {
		half[owner] = median(times)
		all = append(all, times...)
	}
	if len(all) > 0 {
		half[everyOwner] = median(all)
	}
	return half
}

func median(times []time.Time) time.Time {
	slices.SortFunc(times, time.Time.Compare)
	return times[(len(times)-1)/2]
}

// namedTrees is what the pool's state names.
type namedTrees struct {
	// needed has outputs, and the inputs of open tasks and of services.
	needed map[protocol.Tree]bool
	// ended has the other trees, each with when the last task that had it as an input ended.
	ended map[protocol.Tree]time.Time
}

// readNamedTrees only copies in the writer's loop.
func (s *Store) readNamedTrees(ctx context.Context) (namedTrees, error) {
	type endedInput struct {
		tree protocol.Tree
		at   time.Time
	}
	var inUse []protocol.Tree
	var ended []endedInput
	err := s.Writer.Read(ctx, func(state State) {
		inUse = slices.Collect(state.TreesInUse())
		for tree, at := range state.EndedInputs() {
			ended = append(ended, endedInput{tree, at})
		}
	})
	named := namedTrees{needed: map[protocol.Tree]bool{}, ended: map[protocol.Tree]time.Time{}}
	endedUses := map[protocol.Tree]int{}
	for _, in := range ended {
		endedUses[in.tree]++
		if in.at.After(named.ended[in.tree]) {
			named.ended[in.tree] = in.at
		}
	}
	for _, tree := range inUse {
		endedUses[tree]--
		if endedUses[tree] < 0 {
			named.needed[tree] = true
			delete(named.ended, tree)
		}
	}
	return named, err
}

// puts says when an owner's clients have put chunks.
type puts struct {
	last time.Time
	// abandonedBefore lies in the latest pause between two of them.
	abandonedBefore time.Time
}

// abandonedBefore returns the time before which an owner's objects belong to no upload that is still going on.
func (x *index) abandonedBefore(owner string) time.Time {
	if pauseBegan := x.now().Add(-uploadPause); x.puts[owner].last.Before(pauseBegan) {
		return pauseBegan
	}
	return x.puts[owner].abandonedBefore
}

func (x *index) notePut(owner string) {
	x.puts[owner] = puts{last: x.now(), abandonedBefore: x.abandonedBefore(owner)}
}
