package core

import (
	"testing"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/pkg/api"
)

func TestReplayRefusesAChangeThatCannotBeTrue(t *testing.T) {
	for name, record := range map[string]change.Record{
		"a device that no host has":   {Kind: "assigned", Task: "many.0", Host: "h", GPUs: []int{-1}, Why: new(placement.Why)},
		"members past an array's end": {Kind: "rest-announced", Task: "many", Index: 2, Count: 2},
		"members before its start":    {Kind: "rest-announced", Task: "many", Index: -1, Count: 1},
		"fewer members than none":     {Kind: "rest-announced", Task: "many", Count: -1},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t.Fatalf)
			w.join(oneCore("h"))
			w.submit("ann", api.Task{ID: "many", Count: 3, Resources: cores(2)})
			commit := &Commit{Number: w.follower.CommitNumber() + 1, FirstEvent: w.follower.NextEvent(), Changes: []change.Record{record}}
			// A backup counts a commit's events before anything has replayed it.
			if n := commit.EventCount(); n < 0 {
				t.Errorf("it has %d events", n)
			}
			if w.follower.Replay(commit) == nil {
				t.Error("it was applied")
			}
		})
	}
}
