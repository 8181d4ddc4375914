package activity

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/pkg/api"
)

func TestTalliesStartEmptyRatherThanAbsent(t *testing.T) {
	got, err := json.Marshal(NewTallies())
	const empty = `{"count":0,"resources":{},"entries":[]}`
	if want := `{"allocations":` + empty + `,"reservations":` + empty + `,"renewals":0}`; err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
	if _, any := NewTallies().First(); any {
		t.Error("an empty pass has a first task")
	}
}

func TestTalliesSumUpTheTree(t *testing.T) {
	left, right, root := NewTallies(), NewTallies(), NewTallies()
	left.Reserve(Entry{Task: "wide", Queue: "a"}, api.Resources{api.CPU: 8000})
	left.Renew()
	if first, _ := left.First(); first.Task != "wide" {
		t.Errorf("without an allocation the first task is %q", first.Task)
	}
	right.Allocate(Entry{Task: "one", Queue: "b"}, api.Resources{api.CPU: 500})
	right.Allocate(Entry{Task: "two", Queue: "b", Fulfilled: true}, api.Resources{api.CPU: 1000, api.GPU: 250})
	root.Add(left)
	root.Add(right)
	want := Tallies{
		Allocations:  Tally{2, api.Resources{api.CPU: 1500, api.GPU: 250}, []Entry{{"one", "b", false}, {"two", "b", true}}},
		Reservations: Tally{1, api.Resources{api.CPU: 8000}, []Entry{{"wide", "a", false}}},
		Renewals:     1,
	}
	if diff := cmp.Diff(want, root); diff != "" {
		t.Error(diff)
	}
	if first, _ := root.First(); first.Task != "one" {
		t.Errorf("the first task is %q, though an allocation outranks an earlier reservation", first.Task)
	}
}

func TestLevelsKeepTheirOwnFields(t *testing.T) {
	priority := 3
	for level, want := range map[Level]Attempt{
		LevelQueue:   {},
		LevelApp:     {Priority: &priority},
		LevelRequest: {RequestID: "r", RequestPriority: &priority},
		LevelNode:    {RequestID: "r", RequestPriority: &priority, Host: "h"},
	} {
		r := NewRecord(1, "c", "q", priority)
		r.Add(Attempt{Level: level, Priority: &priority, RequestID: "r", RequestPriority: &priority, Host: "h"})
		want.Level = level
		if diff := cmp.Diff(want, r.Attempts[0]); diff != "" {
			t.Errorf("%s: %s", level, diff)
		}
	}
}

func TestRollUp(t *testing.T) {
	node := func(state State, host, task string) Attempt {
		return Attempt{Level: LevelNode, State: state, Host: host, Task: task}
	}
	for name, c := range map[string]struct {
		attempts     []Attempt
		open, closed State
		host, task   string
	}{
		"nothing":      {nil, Undecided, Skipped, "", ""},
		"placed":       {[]Attempt{node(Rejected, "a", ""), node(Allocated, "b", "t")}, Allocated, Accepted, "", "t"},
		"latest wins":  {[]Attempt{node(Allocated, "a", "t"), node(Rejected, "a", "")}, Skipped, Accepted, "a", "t"},
		"reserved":     {[]Attempt{node(Reserved, "a", "t")}, Reserved, Reserved, "a", "t"},
		"renewed":      {[]Attempt{node(ReReserved, "a", "t")}, ReReserved, Skipped, "a", "t"},
		"queue limit":  {[]Attempt{{Level: LevelQueue, State: Rejected}}, Skipped, Rejected, "", ""},
		"all rejected": {[]Attempt{node(Rejected, "a", ""), node(Rejected, "b", "")}, Skipped, Skipped, "", ""},
	} {
		r := NewRecord(1, "c", "q", 0)
		for i, a := range c.attempts {
			if r.Add(a); r.Attempts[i].State != a.State {
				t.Errorf("%s: attempt %d became %s", name, i, r.Attempts[i].State)
			}
		}
		open, now := r.State, time.Unix(5, 0)
		if r.Close(now); open != c.open || r.State != c.closed || r.Host != c.host || r.Task != c.task || !r.Time.Equal(now) {
			t.Errorf("%s: was %s, closed as %+v", name, open, r)
		}
	}
}
