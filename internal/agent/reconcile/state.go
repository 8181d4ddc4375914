package reconcile

import (
	"slices"

	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
)

// Entry is what a reconciler must remember about one attempt.
type Entry struct {
	protocol.InventoryEntry `json:"holding,noinline"` //nolint:staticcheck // The codec reads this tag as MessagePack's.
	Stopping                bool                      `json:"stopping,omitempty"`
	// Orphan means that the pool does not know of the attempt, and wants no report.
	Orphan bool `json:"stray,omitempty"`
	// Files is nil unless the attempt has an image, inputs, outputs or a workdir.
	Files *Files `json:"files,omitempty"`
}

// claimName includes the key, since an orphan may run beside a later attempt of its task.
func (e *Entry) claimName() string { return e.Task + "/" + e.Key }

func (e *Entry) claim() fleet.Claim {
	return fleet.Claim{
		Task:        e.claimName(),
		Context:     e.Context,
		Owner:       e.Owner,
		Exclusivity: e.Exclusivity,
		Need:        fleet.AmountsOf(e.Resources),
		GPUs:        e.GPUs,
		Dedicated:   e.DedicatedCores,
	}
}

// State is what the journal keeps across restarts. The zero value is a new host's.
type State struct {
	// Token and Number are those of the last order taken.
	Token    protocol.FencingToken
	Number   uint64
	Entries  map[string]Entry
	Replicas map[string]replica.Record
	// Past has the latest attempts that were dropped, oldest first.
	Past []protocol.InventoryEntry
}

// Change takes one State to the next. It must be stored whole or not at all.
type Change struct {
	Token  protocol.FencingToken     `json:"stamp"`
	Number uint64                    `json:"number"`
	Put    []Entry                   `json:"put,omitempty"`
	Drop   []string                  `json:"drop,omitempty"`
	Past   []protocol.InventoryEntry `json:"past,omitempty"`

	PutReplicas  []replica.Record `json:"put_replicas,omitempty"`
	DropReplicas []string         `json:"drop_replicas,omitempty"`
}

// Apply makes the change.
func (s *State) Apply(c Change) {
	s.Token = c.Token
	s.Number = c.Number
	s.Past = appendHistory(s.Past, c.Past...)
	if s.Entries == nil {
		s.Entries = map[string]Entry{}
	}
	for _, e := range c.Put {
		s.Entries[e.Key] = e
	}
	for _, key := range c.Drop {
		delete(s.Entries, key)
	}
	for _, r := range c.PutReplicas {
		if s.Replicas == nil {
			s.Replicas = map[string]replica.Record{}
		}
		s.Replicas[r.Key] = r
	}
	for _, key := range c.DropReplicas {
		delete(s.Replicas, key)
	}
}

// Effects is the work that a reconciler asks for, in the order in which to do it.
type Effects struct {
	// Store, unless nil, must be durable before anything below is done.
	Store *Change
	Start []protocol.Attempt
	Stop  []string
	// Release lists ended attempts whose results need no longer be kept for Observe.
	Release []string
	// Actions must come after the replicas' current Lease.
	Actions []replica.Action
	// Heartbeat asks for a heartbeat now, ahead of the reports.
	Heartbeat      bool
	Reports        []protocol.Report
	ReplicaReports []protocol.ReplicaReport
}

// needStore reports whether the effects must wait for a stored change. Only reports
// of a start or an exit need not, since their entries are stored already.
func (e Effects) needStore() bool {
	return e.Heartbeat || len(e.Start)+len(e.Stop)+len(e.Actions)+len(e.ReplicaReports) > 0 ||
		slices.ContainsFunc(e.Reports, func(r protocol.Report) bool { return r.Outcome != "" && r.Outcome != protocol.Exited })
}
