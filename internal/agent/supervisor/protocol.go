package supervisor

import (
	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/output"
	"github.com/billet-sched/billet/internal/protocol"
)

// protocolVersion matters because an upgraded agent meets the supervisor that
// its predecessor started. A field that is safe to ignore does not need a new one.
const protocolVersion = 3

// revision rises when supervisors come to treat attempts differently, as when the spec gains a field
// that must not be ignored. A supervisor of an earlier revision is given no new work: see retire.
// The first release's has revision 0. Raise the first term for a change other than to ExecSpec.
const revision = 1 + protocol.ExecRevision

// hello is the supervisor's first frame. After it, each frame is a list of
// commands one way and of events the other.
type hello struct {
	Version  int      `json:"version"`
	Revision int      `json:"revision,omitempty"`
	PID      int      `json:"pid"`
	Attempts []Status `json:"attempts"`
	// Sandboxes says whether, and how, it keeps owners apart.
	Sandboxes sandbox.Mode `json:"sandboxes,omitempty"`
}

// command has one of its parts set.
type command struct {
	Start    *Spec     `json:"start,omitempty"`
	Stop     string    `json:"stop,omitempty"`
	Kill     string    `json:"kill,omitempty"`
	Forget   string    `json:"forget,omitempty"`
	Deadline *Deadline `json:"fence,omitempty"`
	// Policy comes before any Start, for a supervisor that has sandboxes.
	Policy *sandbox.Policy `json:"policy,omitempty"`
	// Retag gives an attempt Tag.
	Retag string `json:"retag,omitempty"`
	Tag   *Tag   `json:"tag,omitempty"`
	// OpenLog opens a log that keeps Limit bytes.
	OpenLog  string `json:"open_log,omitempty"`
	Limit    int64  `json:"limit,omitempty"`
	CloseLog string `json:"close_log,omitempty"`
	// LimitDisk names the log of a replica whose DiskLimit is now Limit.
	LimitDisk string `json:"limit_disk,omitempty"`
	// Watch asks for one Grew event, once an attempt's output or a log passes Seen bytes.
	Watch  string           `json:"watch,omitempty"`
	Seen   int64            `json:"seen,omitempty"`
	Follow *output.Follower `json:"hold,omitempty"`
	// Call gets one Answer event. Excuse gives every caller its whole timeout again.
	Call   *sessionCall `json:"call,omitempty"`
	Excuse bool         `json:"excuse,omitempty"`
}

// event has one of its parts set.
type event struct {
	Status *Status        `json:"status,omitempty"`
	Grew   string         `json:"grew,omitempty"`
	Answer *sessionAnswer `json:"answer,omitempty"`
}
