package protocol

import (
	"cmp"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// FencingToken is an order's fencing token: its place in the pool's history. An agent
// ignores an order whose token is older than the last that it took.
type FencingToken struct {
	// Incarnation rises whenever the ledger starts afresh or goes back in time.
	Incarnation uint64 `json:"inc"`
	// Ledger is the number of the last commit that the order reflects.
	Ledger uint64 `json:"seq"`
	// Writer names one worker's time as the writer. Unlike the two numbers above, it does
	// not repeat when the store goes back in time.
	Writer uint64 `json:"writer,omitempty"`
	// MAC is a MAC under the pool's secret, by which the pool recognises a token that it issued.
	MAC uint64 `json:"seal,omitempty"`
}

// Compare orders tokens from older to newer.
func (s FencingToken) Compare(t FencingToken) int {
	return cmp.Or(cmp.Compare(s.Incarnation, t.Incarnation), cmp.Compare(s.Ledger, t.Ledger))
}

// Heartbeat is an agent's entry in the heartbeat bucket. An agent sends one
// every Interval, and at once when it starts, reconnects or notices a gap, when
// it has taken a full order, when its last stray attempt has ended, and before
// it reports a decline. While Resync is set it repeats it several times a second
// at first, since the bucket or a worker may not exist yet.
type Heartbeat struct {
	Version int      `json:"v"`
	Host    api.Host `json:"host"`
	// Instance is a random id of the agent's data directory. It tells a restarted
	// agent, which remembers what it started, from a new one under the same name.
	Instance string `json:"instance"`
	// Token and Number echo the last order taken.
	Token  FencingToken `json:"stamp"`
	Number uint64       `json:"number"`
	// Resync asks for a full order. It is set from the agent's start, or from a
	// gap, until one arrives.
	Resync bool `json:"resync,omitempty"`
	// Term names the host's current lease on top roles: see LeaseBeats.
	Term string `json:"term,omitempty"`
	// Running counts attempts that have not ended, strays included, and stray
	// replicas. A lost host takes no work until this is zero.
	Running int `json:"running,omitempty"`
	// Memory is nil when use cannot be measured.
	Memory   *fleet.MemoryUse `json:"memory,omitempty"`
	Interval time.Duration    `json:"interval"`
	// Leaving marks the heartbeats of an agent that is shutting down. The worker
	// hands its top roles on, and needs it to stay until it has confirmed that.
	Leaving bool `json:"leaving,omitempty"`
	// ShortOf, unless empty, names what the host has run short of, such as disk space.
	// The host takes no new work meanwhile, and its status shows the text.
	ShortOf string `json:"short,omitempty"`
	// Inventory is set only in answer to an order's WantInventory.
	Inventory *Inventory `json:"inventory,omitempty"`
}

// DefaultInterval is the time between heartbeats until an order sets another.
const DefaultInterval = 3 * time.Second

// Order tells an agent what to run.
//
// The agent ignores an order for another host or instance, and one whose token
// is older than the last it took. An order from another writer than the last is
// a gap unless it Follows the agent's token. The agent takes any other full order.
// It takes a partial one only if the incarnation is the same and Number is one more
// than the last; a lower number is a repeat, and anything else a gap.
//
// The token, the number and the attempts to start must be on disk before any of
// them starts.
type Order struct {
	Version  int          `json:"v"`
	Host     string       `json:"host"`
	Instance string       `json:"instance"`
	Token    FencingToken `json:"stamp"`
	Number   uint64       `json:"number"`
	// Follows is the agent's token as the writer last saw it, unless that is empty or the writer's own.
	// It ensures that no agent obeys a new writer before that has seen which orders the agent took.
	Follows *FencingToken `json:"follows,omitempty"`
	// Overrules means that Follows is another pool's token, and does not outrank this order.
	Overrules bool `json:"overrules,omitempty"`
	// Full means that Start, Keep and Stop together list every attempt that the
	// pool believes active here. Any other is a stray: the agent stops it, and
	// forgets it once it has ended, without a report. The agent then reports anew
	// each listed attempt that has ended, and each in Start that has started.
	Full bool `json:"full,omitempty"`
	// Interval is how often to send heartbeats. Only full orders set it.
	Interval time.Duration `json:"interval,omitempty"`
	// Capacity is the effective capacity to check Start against, if it is not the host's own.
	Capacity api.Resources `json:"capacity,omitempty"`
	// Start lists attempts to begin, in order, unless the agent knows them already.
	Start []Attempt `json:"start,omitempty"`
	// Resume lists attempts that may wait for their ImageDigest. The agent starts none that it does not know.
	Resume []Attempt `json:"resume,omitempty"`
	// Keep lists attempts that may have started. One that the agent does not know
	// is reported as Lost, and never started.
	Keep []string `json:"keep,omitempty"`
	// Stop lists attempts to end. One that the agent does not know is reported as
	// Stopped, and never started.
	Stop []string `json:"stop,omitempty"`
	// Forget confirms that these attempts' final reports are in the ledger.
	Forget []string `json:"forget,omitempty"`
	// Replicas lists replicas to start or change, and Drop those to stop. In a full
	// order they list every replica, and any other is a stray, to be stopped without
	// a report. One in Drop that the agent does not know is reported as gone.
	Replicas []Replica `json:"replicas,omitempty"`
	Drop     []string  `json:"drop,omitempty"`
	// Term is the last that the pool has committed for this host. Every order has it.
	Term string `json:"term,omitempty"`
	// A message with one of the next three fields has no token, and says nothing else.
	//
	// Refusal is why the pool does not accept this instance. The agent logs it, and goes on sending heartbeats.
	Refusal string `json:"refusal,omitempty"`
	// WantHeartbeat asks for a heartbeat now.
	WantHeartbeat bool `json:"call,omitempty"`
	// WantInventory asks for a heartbeat with an Inventory.
	WantInventory *InventoryRequest `json:"audit,omitempty"`
}

// Attempt is one try of a task.
type Attempt struct {
	// Key names the attempt for good, with only digits, letters and '-'.
	Key     string `json:"key"`
	Task    string `json:"task"`
	Number  int    `json:"number"`
	Context string `json:"context"`
	// The agent stores Owner, Fingerprint and MAC, to return them in an Inventory.
	Owner string `json:"owner,omitempty"`
	// Fingerprint is the task's fingerprint, which tells apart tasks that have had the same id.
	Fingerprint uint64 `json:"print,omitempty"`
	// MAC is a MAC under the pool's secret, by which the pool recognises an attempt that it ordered.
	MAC         uint64          `json:"seal,omitempty"`
	Exclusivity api.Exclusivity `json:"exclusivity,omitempty"`
	Resources   api.Resources   `json:"resources"`
	GPUs        []int           `json:"gpus,omitempty"`
	ExecSpec
	// ImageDigest is the image to run. While it is empty, the host only finds out what the tag stands for, and
	// reports that. The pool keeps the first digest that it hears of, and sends the attempt again with that one, in Order.Resume.
	ImageDigest string `json:"image_digest,omitempty"`
	Traceparent string `json:"trace,omitempty"`
}

// Outcome is how an attempt ended.
type Outcome string

// The outcomes of an attempt.
const (
	// Exited means that the process ended by itself, or could not be started.
	Exited Outcome = "exited"
	// Stopped means that an order, or the agent's shutdown, ended it.
	Stopped  Outcome = "stopped"
	TimedOut Outcome = "timed-out"
	// Lost means that the attempt may have run and its result is unobtainable.
	Lost Outcome = "lost"
	// Declined means that the agent's own check refused it, so it never started.
	Declined Outcome = "declined"
)

// Report is where an attempt stands. It has the whole state, so a later
// report replaces an earlier one, and a repeat is harmless.
type Report struct {
	Key     string `json:"key"`
	Started bool   `json:"started,omitempty"`
	// Outcome is empty while the attempt runs.
	Outcome  Outcome `json:"outcome,omitempty"`
	ExitCode *int    `json:"exit_code,omitempty"`
	// RunTime is how long an ended attempt's processes ran, on the host's monotonic clock.
	// Zero means that it is unknown.
	RunTime time.Duration `json:"run_time,omitempty"`
	// Outputs is the manifest of an ended attempt's outputs, which are stored before the report is sent.
	Outputs Digest `json:"outputs,omitempty"`
	// ImageDigest is what the tag stands for, from an attempt that waits for Attempt.ImageDigest.
	ImageDigest string `json:"image_digest,omitempty"`
	// Transfer describes the transfer that an attempt which has not ended is waiting for, as in
	// "fetching its inputs: 12 MiB of 1 GiB". It is shown in the task's status, and is not stored.
	Transfer string `json:"transfer,omitempty"`
	// Unsuitable means that the attempt failed before its start for a cause that another host may not have,
	// and that says nothing of other owners' work. The host has no account for its owner, for example.
	Unsuitable bool `json:"unsuitable,omitempty"`
	// Reason is published. It must not quote the task's environment.
	Reason string `json:"reason,omitempty"`
}

// Reports is one message on an agent's report subject, sent as a request for
// JetStream's acknowledgement. An agent repeats a final report that no order has
// confirmed after a few heartbeats.
type Reports struct {
	Version  int             `json:"v"`
	Reports  []Report        `json:"reports"`
	Replicas []ReplicaReport `json:"replicas,omitempty"`
}
