package activity

import "time"

// Level says what an attempt is about, and so which fields it keeps.
type Level string

// The levels, from the widest to the narrowest.
const (
	// LevelQueue keeps no priority, request or host.
	LevelQueue Level = "QUEUE"
	// LevelApp keeps the context's priority.
	LevelApp Level = "APP"
	// LevelRequest keeps the request's id and priority.
	LevelRequest Level = "REQUEST"
	// LevelNode keeps those and the host.
	LevelNode Level = "NODE"
)

// State is what came of an attempt or a record.
type State string

// The states.
const (
	// Undecided is the state of a record without attempts.
	Undecided State = "DEFAULT"
	// Accepted closes a record in which a task was placed, or a replica changed.
	Accepted State = "ACCEPTED"
	// Skipped means passed over, or that nothing came of it.
	Skipped State = "SKIPPED"
	// Rejected means that a limit or a check refused it.
	Rejected   State = "REJECTED"
	Allocated  State = "ALLOCATED"
	Reserved   State = "RESERVED"
	ReReserved State = "RE_RESERVED"
)

// Attempt is one step in the scheduling of a context. It is unrelated to the numbered
// attempts of a task.
type Attempt struct {
	Level      Level  `json:"level"`
	State      State  `json:"state"`
	Code       Code   `json:"code,omitempty"`
	Diagnostic string `json:"diagnostic,omitempty"`
	// Task is set when the step placed a task or reserved a host for it.
	Task            string `json:"task,omitempty"`
	Priority        *int   `json:"priority,omitempty"`
	RequestID       string `json:"request_id,omitempty"`
	RequestPriority *int   `json:"request_priority,omitempty"`
	Host            string `json:"host,omitempty"`
	// Reasons sums up the refusals of every host, for a request that waits.
	Reasons  []Reason    `json:"reasons,omitempty"`
	Excluded []Exclusion `json:"excluded,omitempty"`
	// Alike lists further requests that wait for the same reasons.
	Alike   []string `json:"alike,omitempty"`
	TraceID string   `json:"trace_id,omitempty"`
}

// Record explains how one context was scheduled, in one queue, in one pass.
type Record struct {
	// Seq is the record's sequence in the activity stream. The client sets it.
	Seq uint64 `json:"seq,omitempty"`
	// Time is when the record was closed.
	Time time.Time `json:"time"`
	// Pass is the number of the commit that the record describes or follows.
	Pass    uint64 `json:"pass"`
	Context string `json:"context"`
	Queue   string `json:"queue"`
	// Priority is the highest among the requests looked at.
	Priority int `json:"priority"`
	// Host is absent when the attempts name several.
	Host       string    `json:"host,omitempty"`
	Task       string    `json:"task,omitempty"`
	State      State     `json:"state"`
	Diagnostic string    `json:"diagnostic,omitempty"`
	Attempts   []Attempt `json:"attempts"`
	Tallies
	// TraceID is that of the attempt that decided the record.
	TraceID string `json:"trace_id,omitempty"`
}

// NewRecord opens a record.
func NewRecord(pass uint64, context, queue string, priority int) *Record {
	return &Record{
		Pass: pass, Context: context, Queue: queue, Priority: priority,
		State: Undecided, Attempts: []Attempt{}, Tallies: NewTallies(),
	}
}

// Add appends an attempt, without the fields that its level does not keep. The
// record takes the latest attempt's state, except that one refusal does not
// reject a context: Rejected becomes Skipped.
func (r *Record) Add(a Attempt) {
	if a.Level != LevelApp {
		a.Priority = nil
	}
	if a.Level != LevelNode {
		a.Host = ""
	}
	if a.Level == LevelQueue || a.Level == LevelApp {
		a.RequestID, a.RequestPriority, a.Alike = "", nil, nil
	}
	r.Attempts = append(r.Attempts, a)
	r.State = a.State
	if a.State == Rejected {
		r.State = Skipped
	}
}

// Close sets the record's state, task, diagnostic and time from its deciding
// attempt. Only closed records are published.
func (r *Record) Close(now time.Time) {
	r.Time = now
	r.State = Skipped
	r.Host = r.onlyHost()
	if len(r.Attempts) == 0 {
		return
	}
	decisive := r.Attempts[len(r.Attempts)-1]
	if a, ok := r.first(Allocated); ok {
		r.State, decisive = Accepted, a
	} else if a, ok := r.first(Reserved); ok {
		r.State, decisive = Reserved, a
	} else if a, ok := r.first(Accepted); ok {
		r.State, decisive = Accepted, a
	} else if len(r.Attempts) == 1 && decisive.Level == LevelQueue && decisive.State == Rejected {
		r.State = Rejected
	}
	r.Task, r.Diagnostic, r.TraceID = decisive.Task, decisive.Diagnostic, decisive.TraceID
}

func (r *Record) first(state State) (Attempt, bool) {
	for _, a := range r.Attempts {
		if a.State == state {
			return a, true
		}
	}
	return Attempt{}, false
}

func (r *Record) onlyHost() string {
	host := ""
	for _, a := range r.Attempts {
		if a.Host != "" && host != "" && a.Host != host {
			return ""
		}
		if a.Host != "" {
			host = a.Host
		}
	}
	return host
}
