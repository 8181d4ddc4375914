// Package api owns what users write and read: documents, quantities, label
// requirements, events and the status of tasks and hosts.
//
// It is pure: it touches no network, clock or file. Field names are the same in
// YAML, JSON and MessagePack.
package api

// Document is one submission. It is accepted or refused whole.
type Document struct {
	Tasks    []Task    `json:"tasks,omitempty"`
	Services []Service `json:"services,omitempty"`
	// Hosts describes the machines that planning and benchmarks use. A live pool
	// learns its hosts from their agents, and refuses a document that lists any.
	Hosts []Host `json:"hosts,omitempty"`
	// Current is where replicas are, and Settings how the pool is set. Like Hosts,
	// they are for planning only.
	Current  []Replica `json:"current,omitempty"`
	Settings *Settings `json:"settings,omitempty"`
	// Traceparent is the document's W3C trace context. It overrides the
	// message's header, so that documents sharing a message keep their own traces.
	Traceparent string `json:"traceparent,omitempty"`
}

// Task is a command that runs to an end on one host.
type Task struct {
	// ID names the task in its pool. Submitting the same task again while it is
	// retained makes no new task. Empty asks for a generated id.
	ID string `json:"id,omitempty"`
	// Command is an argument vector. No shell reads it.
	Command []string          `json:"command,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	// Context groups tasks as one application. Empty means the document's own.
	Context string `json:"context,omitempty"`
	// Exclusivity defaults to Shared.
	Exclusivity Exclusivity `json:"exclusivity,omitempty"`
	// Resources is what the task asks for. An absent cpu means one core.
	Resources Resources `json:"resources,omitempty"`
	Require   Selector  `json:"require,omitempty"`
	Tags      []string  `json:"tags,omitempty"`
	Zone      string    `json:"zone,omitempty"`
	Pod       string    `json:"pod,omitempty"`
	Cluster   string    `json:"cluster,omitempty"`
	Avoid     *Avoid    `json:"avoid,omitempty"`
	// Planner chooses among the hosts that can take the task. Empty means the pool's.
	Planner Planner `json:"planner,omitempty"`
	// Queue is the path of a leaf. Empty means DefaultQueue or, in a pool without that,
	// the only leaf that is open to the submitter.
	Queue string `json:"queue,omitempty"`
	// Priority orders waiting tasks. Larger is more urgent.
	Priority int `json:"priority,omitempty"`
	// Retries is how many more attempts may follow one that failed or was lost.
	Retries int `json:"retries,omitempty"`
	// RetryDelay is the pause before the first retry of a failed attempt. It doubles with
	// each further failure, up to a minute or to itself if that is longer. Nil means one second.
	RetryDelay *Duration `json:"retry_delay,omitempty"`
	// LostAfter is how long an attempt is waited for once its host is lost. Nil means 30 minutes if
	// no retry would replace it, and otherwise as long as it had run, from the host timeout to 10 minutes.
	LostAfter *Duration `json:"lost_after,omitempty"`
	// Timeout limits each attempt. Zero means no limit.
	Timeout Duration `json:"timeout,omitempty"`
	// After lists tasks that must succeed first.
	After []string `json:"after,omitempty"`
	// AfterFailure runs the task once those in After have ended in any way.
	// Without it, the task is cancelled as soon as one of them does not succeed.
	AfterFailure bool `json:"after_failure,omitempty"`
	// Count, if set, makes this an array of so many tasks, named ID.0, ID.1 and so on
	// and told their BILLET_INDEX. ID then stands for them all.
	Count int `json:"count,omitempty"`
	// Gang names tasks of this document that start together or not at all.
	Gang string `json:"gang,omitempty"`
	// Preemptible lets another queue stop the task to take back its guarantee. The task
	// then waits again, and has used no retry.
	Preemptible bool `json:"preemptible,omitempty"`
}

// Host describes a machine that runs work.
type Host struct {
	ID       string            `json:"id"`
	Zone     string            `json:"zone,omitempty"`
	Pod      string            `json:"pod,omitempty"`
	Cluster  string            `json:"cluster,omitempty"`
	Capacity Resources         `json:"capacity"`
	Labels   map[string]string `json:"labels,omitempty"`
	Tags     []string          `json:"tags,omitempty"`
	// MaxTasks limits how many tasks and replicas run at once. Zero means no limit.
	MaxTasks int `json:"max_tasks,omitempty"`
	// MemoryThreshold is the measured memory use, from 20 to 100 percent, at
	// which the host takes no more work. Zero means DefaultMemoryThreshold.
	MemoryThreshold int  `json:"memory_threshold,omitempty"`
	Disabled        bool `json:"disabled,omitempty"`
	// Serves is set by a Go program that has joined the pool. Such a host takes the
	// replicas of these services, and nothing else.
	Serves []string `json:"serves,omitempty"`
	// Features lists what the host's agent can do. A task goes only to a host that lists all it needs.
	Features []string `json:"features,omitempty"`
	// KillGrace is the agent's time from SIGTERM to SIGKILL. Nil means that it did not say.
	KillGrace *Duration `json:"kill_grace,omitempty"`
}

// Defaults for fields that a document or a flag leaves out.
const (
	DefaultPool            = "default"
	DefaultQueue           = "default"
	DefaultMemoryThreshold = 90
)

// Exclusivity says what may share a host with a task.
type Exclusivity string

// The kinds of exclusivity.
const (
	// Shared tasks run beside any others, on hosts that no other context holds.
	Shared Exclusivity = "shared"
	// ContextExclusive tasks share a host only with tasks of their own context.
	ContextExclusive Exclusivity = "context-exclusive"
	// Exclusive tasks run alone.
	Exclusive Exclusivity = "exclusive"
)

// Planner names a way to choose among the hosts that can take a task.
type Planner string

// The planners.
const (
	// LeastTasks chooses the host that runs the fewest tasks.
	LeastTasks Planner = "least-tasks"
	// FirstFit chooses the least loaded cluster that stays within its thresholds.
	FirstFit Planner = "first-fit"
	// UserDispersing is FirstFit, but prefers clusters with few of the owner's tasks.
	UserDispersing Planner = "user-dispersing"
	// UserConcentrated is FirstFit, but prefers pods with many of the owner's tasks.
	UserConcentrated Planner = "user-concentrated"
	// Pack chooses the host where the task strands the least for the work likely to come.
	Pack Planner = "pack"
)

// Encoding names a wire format.
type Encoding string

// The wire formats of submissions and of the public streams.
const (
	JSON        Encoding = "json"
	MessagePack Encoding = "msgpack"
)
