package activity

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/pkg/api"
)

func onHost(id string, priority int, host string, state State, code Code) Attempt {
	a := Attempt{Level: LevelNode, RequestID: id, RequestPriority: &priority, Host: host, State: state, Code: code, Diagnostic: "numbers of " + host}
	if state == Allocated {
		a.Task = id
	}
	return a
}

func waits(id string, code Code, alike ...string) Attempt {
	return Attempt{Level: LevelRequest, RequestID: id, RequestPriority: new(0), State: Skipped, Code: code, Alike: alike}
}

func refused(code Code) Attempt { return Attempt{Level: LevelQueue, State: Rejected, Code: code} }

// closed returns the record of a pass that ended so many seconds into 1970.
func closed(second int, attempts ...Attempt) *Record {
	r := NewRecord(uint64(second), "c", "q", 0)
	for _, a := range attempts {
		r.Add(a)
	}
	r.Close(time.Unix(int64(second), 0))
	return r
}

// describe gives a line such as "3 ACCEPTED; a ALLOCATED: h1/busy h2/packed".
func describe(v View) string {
	line := fmt.Sprint(v.Pass, " ", v.State)
	for _, a := range v.Attempts {
		line += " " + string(a.Code)
	}
	for _, r := range v.Requests {
		line += fmt.Sprintf("; %s %s:", r.ID, r.State)
		for _, a := range r.Attempts {
			line += " " + strings.Join(append([]string{strings.TrimPrefix(a.Host+"/"+string(a.Code), "/")}, a.Alike...), "+")
		}
		for _, g := range r.Groups {
			line += fmt.Sprintf(" %d*%s%v", g.Count, g.Code, g.Hosts)
		}
	}
	return line
}

func TestQueries(t *testing.T) {
	mixed := []*Record{
		closed(1, onHost("a", 1, "h1", Rejected, Busy), onHost("b", 2, "h1", Rejected, Busy), onHost("a", 1, "h2", Rejected, TooSmall)),
		closed(2, onHost("c", 2, "h1", Rejected, Busy), onHost("b", 2, "h2", Allocated, Packed)),
		closed(5, onHost("a", 1, "h1", Allocated, Packed)),
	}
	limited := []*Record{closed(1, refused(OwnerLimit)), closed(1, waits("held", OwnerLimit), waits("other", Busy))}
	member := onHost("array", 0, "h1", Allocated, Packed)
	member.Task = "array.1"
	for name, c := range map[string]struct {
		records []*Record
		query   Query
		want    []string
	}{
		"newest first, by request, with the last attempt's state": {mixed, Query{}, []string{
			"5 ACCEPTED; a ALLOCATED: h1/packed",
			"2 ACCEPTED; c REJECTED: h1/busy; b ALLOCATED: h2/packed",
			"1 SKIPPED; a REJECTED: h1/busy h2/too-small; b REJECTED: h1/busy",
		}},
		"a filter drops emptied records and recomputes nothing": {mixed, Query{Requests: []string{"c"}}, []string{"2 ACCEPTED; c REJECTED: h1/busy"}},
		"both sets must match, in any one value": {mixed, Query{Priorities: []int{2, 7}, Requests: []string{"a", "b"}}, []string{
			"2 ACCEPTED; b ALLOCATED: h2/packed", "1 SKIPPED; b REJECTED: h1/busy",
		}},
		"nothing matches":                      {mixed, Query{Priorities: []int{1}, Requests: []string{"b"}, Summarise: true}, nil},
		"an empty record stays without filter": {[]*Record{closed(1)}, Query{}, []string{"1 SKIPPED"}},
		"the limit follows the filter":         {mixed, Query{Requests: []string{"b"}, Limit: new(1)}, []string{"2 ACCEPTED; b ALLOCATED: h2/packed"}},
		"the window includes its boundary, and precedes the limit": {mixed, Query{Summarise: true, Limit: new(1)}, []string{
			"5 ACCEPTED; c REJECTED: h1/busy; b ALLOCATED: h2/packed; a ALLOCATED: h1/packed",
		}},
		"the window reaches back from the newest that is left": {mixed, Query{Requests: []string{"b"}, Summarise: true}, []string{
			"2 ACCEPTED; b ALLOCATED: h1/busy h2/packed",
		}},
		"a summary keeps the newest for each host": {mixed, Query{Requests: []string{"a"}, Summarise: true, Window: api.Duration(time.Minute)}, []string{
			"5 ACCEPTED; a ALLOCATED: h2/too-small h1/packed",
		}},
		"D2: a filter keeps the refusal that blocks the request": {limited, Query{Requests: []string{"held"}}, []string{
			"1 SKIPPED; held SKIPPED: owner-limit", "1 REJECTED owner-limit",
		}},
		"D2: and no refusal that blocks another": {limited, Query{Requests: []string{"other"}}, []string{"1 SKIPPED; other SKIPPED: busy"}},
		"D2: in a summary too": {limited, Query{Priorities: []int{0}, Summarise: true}, []string{
			"1 SKIPPED owner-limit; held SKIPPED: owner-limit; other SKIPPED: busy",
		}},
		"D3: within a record the latest wins": {
			[]*Record{closed(1, onHost("a", 0, "h1", Rejected, Busy), onHost("a", 0, "h2", Rejected, Busy), onHost("a", 0, "h1", Allocated, Packed))},
			Query{Summarise: true}, []string{"1 ACCEPTED; a ALLOCATED: h2/busy h1/packed"},
		},
		"D4: groups go by state and code, whatever the text": {
			[]*Record{closed(1, onHost("a", 0, "h3", Rejected, Busy), onHost("a", 0, "h2", Rejected, TooSmall), onHost("a", 0, "h1", Rejected, Busy), waits("a", Busy))},
			Query{GroupByReason: true}, []string{"1 SKIPPED; a SKIPPED: busy 2*busy[h1 h3] 1*too-small[h2]"},
		},
		"a request is found among those alike": {
			[]*Record{closed(1, waits("a", Busy, "b", "c"))}, Query{Requests: []string{"c"}}, []string{"1 SKIPPED; c SKIPPED: busy"},
		},
		"a summary has the latest word on each of those alike": {
			[]*Record{closed(1, waits("a", Busy, "b", "c")), closed(2, waits("a", QueueMax)), closed(3, waits("c", NotEmpty))},
			Query{Summarise: true}, []string{"3 SKIPPED; b SKIPPED: busy; a SKIPPED: queue-max; c SKIPPED: not-empty"},
		},
		"an array's task is found by its own id": {
			[]*Record{closed(1, member)}, Query{Requests: []string{"array.1"}}, []string{"1 ACCEPTED; array ALLOCATED: h1/packed"},
		},
	} {
		before := mustJSON(t, c.records)
		views, err := c.query.Run(c.records)
		var got []string
		for _, v := range views {
			got = append(got, describe(v))
			if c.query.Summarise && v.Host+v.Task != "" {
				t.Errorf("%s: the summary has host %q and task %q", name, v.Host, v.Task)
			}
		}
		if diff := cmp.Diff(c.want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
		if mustJSON(t, c.records) != before {
			t.Errorf("%s: the stored records changed", name)
		}
	}
}

func mustJSON(t *testing.T, v any) string {
	t.Helper()
	data, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestBadQueriesAreErrors(t *testing.T) {
	for want, q := range map[string]Query{
		"limit 0: use 1 or more":  {Limit: new(0)},
		"limit -1: use 1 or more": {Limit: new(-1)},
		"use a positive time":     {Summarise: true, Window: -1},
		"only a summary":          {Window: DefaultWindow},
	} {
		if views, err := q.Run([]*Record{closed(1)}); views != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v, %v", want, views, err)
		}
	}
}

func TestAbsentFieldsAreOmitted(t *testing.T) {
	views, err := Query{}.Run([]*Record{closed(1, refused(QueueMax))})
	if err != nil {
		t.Fatal(err)
	}
	for _, field := range []string{`"task"`, `"host"`, `"request_id"`, "null"} {
		if text := mustJSON(t, views); strings.Contains(text, field) {
			t.Errorf("%s has %s", text, field)
		}
	}
}

func TestByQueueSumsEveryAncestor(t *testing.T) {
	var records []*Record
	for _, path := range []string{"lab/a", "ops", "lab/b"} {
		r := NewRecord(1, "c", path, 0)
		r.Allocate(Entry{Task: "t", Queue: path}, api.Resources{api.CPU: 1})
		records = append(records, r)
	}
	got := map[string]api.Quantity{}
	for path, sum := range ByQueue(records) {
		got[path] = sum.Allocations.Resources[api.CPU]
	}
	if diff := cmp.Diff(map[string]api.Quantity{"": 3, "lab": 2, "lab/a": 1, "lab/b": 1, "ops": 1}, got); diff != "" {
		t.Error(diff)
	}
}
