package activity

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// DefaultWindow is the default of Query.Window.
const DefaultWindow = api.Duration(3 * time.Second)

// Query selects and arranges records. Its steps run in the order of its fields.
type Query struct {
	// An attempt must match any one value of each of these that is not empty. An
	// array's id matches all its tasks. A queue's refusal, which names no request,
	// stays where a request that matches waits for that reason.
	Priorities []int    `json:"priorities,omitempty"`
	Requests   []string `json:"requests,omitempty"`
	// Summarise makes one record out of the latest attempt for each request and host,
	// going back from the newest record as far as Window. Zero is DefaultWindow.
	Summarise bool         `json:"summarise,omitempty"`
	Window    api.Duration `json:"window,omitempty"`
	// Limit keeps so many of the newest records. Nil keeps all.
	Limit *int `json:"limit,omitempty"`
	// GroupByReason groups a request's attempts on hosts by state and code.
	GroupByReason bool `json:"group_by_reason,omitempty"`
}

// View is a record with its attempts by request. Those in Record.Attempts name none.
type View struct {
	Record
	Requests []Request `json:"requests"`
}

// Request is what one record says of one request.
type Request struct {
	ID       string `json:"id"`
	Priority *int   `json:"priority,omitempty"`
	// State is that of its last attempt.
	State    State     `json:"state"`
	Attempts []Attempt `json:"attempts"`
	// Groups takes the place of the attempts on hosts, under GroupByReason.
	Groups []Group `json:"groups,omitempty"`
}

// Group is attempts on hosts that had the same state and code.
type Group struct {
	State State    `json:"state"`
	Code  Code     `json:"code,omitempty"`
	Count int      `json:"count"`
	Hosts []string `json:"hosts"`
	// Detail is the first one's diagnostic.
	Detail string `json:"detail,omitempty"`
}

// Validate says what is wrong with the query.
func (q Query) Validate() error {
	switch {
	case q.Limit != nil && *q.Limit <= 0:
		return fmt.Errorf("limit %d: use 1 or more, or none for all records", *q.Limit)
	case q.Window < 0:
		return fmt.Errorf("window %s: use a positive time", q.Window)
	case q.Window != 0 && !q.Summarise:
		return fmt.Errorf("window %s: only a summary has a window", q.Window)
	}
	return nil
}

// Run applies the query to records that are oldest first, and leaves them as they are.
// The result is newest first.
func (q Query) Run(records []*Record) ([]View, error) {
	if err := q.Validate(); err != nil {
		return nil, err
	}
	kept := q.filter(records)
	if q.Summarise && len(kept) > 0 {
		kept = []Record{summarise(kept, time.Duration(cmp.Or(q.Window, DefaultWindow)))}
	}
	if q.Limit != nil {
		kept = kept[max(0, len(kept)-*q.Limit):]
	}
	views := make([]View, 0, len(kept))
	for _, r := range slices.Backward(kept) {
		views = append(views, q.present(r))
	}
	return views, nil
}

// filter returns copies of the records, with only the attempts that match.
func (q Query) filter(records []*Record) []Record {
	kept := make([]Record, len(records))
	for i, r := range records {
		kept[i] = *r
	}
	if len(q.Priorities)+len(q.Requests) == 0 {
		return kept
	}
	wanted := map[string]bool{}
	for _, id := range q.Requests {
		wanted[id] = true
	}
	// waitedFor has the causes of the requests that match.
	type cause struct {
		pass  uint64
		queue string
		code  Code
	}
	waitedFor := map[cause]bool{}
	for i, r := range records {
		kept[i].Attempts = nil
		for _, a := range r.Attempts {
			if a.RequestID != "" && !q.narrow(&a, wanted) {
				continue
			}
			kept[i].Attempts = append(kept[i].Attempts, a)
			if a.RequestID != "" {
				waitedFor[cause{r.Pass, r.Queue, a.Code}] = true
			}
		}
	}
	// An attempt that names no request stays only if one of those requests has its cause.
	for i, r := range kept {
		kept[i].Attempts = slices.DeleteFunc(r.Attempts, func(a Attempt) bool {
			return a.RequestID == "" && !waitedFor[cause{r.Pass, r.Queue, a.Code}]
		})
	}
	return slices.DeleteFunc(kept, func(r Record) bool { return len(r.Attempts) == 0 })
}

// narrow reports whether an attempt matches, and leaves it naming only the requests that do.
func (q Query) narrow(a *Attempt, wanted map[string]bool) bool {
	if len(q.Priorities) > 0 && (a.RequestPriority == nil || !slices.Contains(q.Priorities, *a.RequestPriority)) {
		return false
	}
	return len(wanted) == 0 || wanted[a.Task] || a.keep(func(id string) bool { return wanted[id] })
}

// keep leaves an attempt naming only some of its requests, and reports whether any is left.
func (a *Attempt) keep(stays func(id string) bool) bool {
	ids := slices.DeleteFunc(slices.Concat([]string{a.RequestID}, a.Alike), func(id string) bool { return !stays(id) })
	if len(ids) > 0 {
		a.RequestID, a.Alike = ids[0], ids[1:]
	}
	return len(ids) > 0
}

// summarise merges the records of a window, and keeps the latest attempt for each request and host.
func summarise(records []Record, window time.Duration) Record {
	type key struct {
		priority    int
		id, host    string
		queueReason Code
	}
	seen := map[key]bool{}
	sum := records[len(records)-1]
	sum.Host, sum.Task, sum.Attempts = "", "", nil
	for _, r := range slices.Backward(records) {
		if sum.Time.Sub(r.Time) > window {
			break
		}
		for _, a := range slices.Backward(r.Attempts) {
			latest := func(id string) bool {
				k := key{priority: *cmp.Or(a.RequestPriority, new(0)), id: id, host: a.Host}
				if id == "" {
					k.queueReason = a.Code
				}
				known := seen[k]
				seen[k] = true
				return !known
			}
			if a.keep(latest) {
				sum.Attempts = append(sum.Attempts, a)
			}
		}
	}
	slices.Reverse(sum.Attempts)
	return sum
}

// present groups a record's attempts by request.
func (q Query) present(r Record) View {
	indexOf := map[string]int{}
	view := View{Record: r, Requests: []Request{}}
	view.Attempts = []Attempt{}
	for _, a := range r.Attempts {
		if a.RequestID == "" {
			view.Attempts = append(view.Attempts, a)
			continue
		}
		if _, known := indexOf[a.RequestID]; !known {
			indexOf[a.RequestID] = len(view.Requests)
			view.Requests = append(view.Requests, Request{ID: a.RequestID, Priority: a.RequestPriority, Attempts: []Attempt{}})
		}
		request := &view.Requests[indexOf[a.RequestID]]
		request.State = a.State
		if q.GroupByReason && a.Host != "" {
			request.addToGroup(a)
		} else {
			request.Attempts = append(request.Attempts, a)
		}
	}
	for _, request := range view.Requests {
		for i := range request.Groups {
			g := &request.Groups[i]
			slices.Sort(g.Hosts)
			g.Hosts = slices.Compact(g.Hosts)
		}
	}
	return view
}

func (r *Request) addToGroup(a Attempt) {
	i := slices.IndexFunc(r.Groups, func(g Group) bool { return g.State == a.State && g.Code == a.Code })
	if i < 0 {
		i = len(r.Groups)
		r.Groups = append(r.Groups, Group{State: a.State, Code: a.Code, Detail: a.Diagnostic})
	}
	r.Groups[i].Count++
	r.Groups[i].Hosts = append(r.Groups[i].Hosts, a.Host)
}
