package snapshot

import (
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/pkg/api"
)

// Pool is the first frame. It names tasks by their references, which are serials, and
// replicas by their keys. Every list is in the state's order.
type Pool struct {
	Version int `json:"v"`
	Parts   int `json:"parts"`
	// Tasks is how many are kept, to make room for them at once.
	Tasks     int                     `json:"tasks,omitempty"`
	Time      Instant                 `json:"time"`
	Token     protocol.FencingToken   `json:"stamp"`
	Secret    string                  `json:"secret"`
	Writers   []protocol.FencingToken `json:"writers,omitempty"`
	EpochLift uint64                  `json:"epoch_lift,omitempty"`
	Cursor    protocol.Cursor         `json:"cursor"`
	NextEvent uint64                  `json:"event"`
	Encoding  api.Encoding            `json:"enc"`
	Settings  api.Settings            `json:"settings"`
	Serial    uint64                  `json:"serial"`
	Planners  placement.Snapshot      `json:"planners"`
	Rejected  []Rejection             `json:"rejected,omitempty"`
	// Dropped is the newest message in each stream whose rejection is no longer kept.
	Dropped      protocol.Cursor `json:"dropped"`
	Ended        []uint64        `json:"ended,omitempty"`
	Dependents   []Dependents    `json:"dependents,omitempty"`
	Reservations []Reservation   `json:"reservations,omitempty"`
	Warned       []uint64        `json:"warned,omitempty"`
	// Moving lists the replicas that take over from, or catch up with, another.
	Moving []string `json:"copies,omitempty"`
	// Contexts has those of which the kept tasks do not tell all. Those without a task come last, in order.
	Contexts      []Context             `json:"contexts,omitempty"`
	Cancellations []change.Cancellation `json:"cancellations,omitempty"`
	// Unannounced lists the arrays whose cancelled remainders still lack events.
	Unannounced []string `json:"unannounced,omitempty"`
	// EndedWithOutputs is Ended for the tasks that name outputs.
	EndedWithOutputs []uint64 `json:"ended_with_outputs,omitempty"`
	// Unbegun lists the contexts of which no task has had a host.
	Unbegun []string `json:"unbegun,omitempty"`
}

// Part has hosts, tasks, a service or replicas. Hosts come first, and services before their replicas.
type Part struct {
	Hosts []Host `json:"hosts,omitempty"`
	// Tasks refer to Origins, and those to Specs, by index.
	Specs    []*api.Task `json:"kinds,omitempty"`
	Origins  []Origin    `json:"sources,omitempty"`
	Tasks    []Task      `json:"tasks,omitempty"`
	Service  *Service    `json:"service,omitempty"`
	Replicas []Replica   `json:"replicas,omitempty"`
}

// Rejection is a refusal that its sender may still ask about.
type Rejection struct {
	Refused change.Refused `json:"refused"`
	Reason  string         `json:"reason"`
	Code    protocol.Code  `json:"code,omitempty"`
}

// Dependents lists the tasks that wait for one id.
type Dependents struct {
	Of    string   `json:"of"`
	Tasks []uint64 `json:"tasks"`
}

// Reservation is one task's reservation of a host.
type Reservation struct {
	Host     string   `json:"host"`
	Task     uint64   `json:"task"`
	Progress Instant  `json:"progress"`
	LostWork bool     `json:"lost_work,omitempty"`
	Preempts bool     `json:"preempts,omitempty"`
	Victims  []Victim `json:"victims,omitempty"`
}

// Victim is a task that has been warned of its preemption.
type Victim struct {
	Task     uint64  `json:"task"`
	Deadline Instant `json:"deadline"`
}

// EndedCounts counts tasks that have ended.
type EndedCounts struct {
	Succeeded int `json:"succeeded,omitempty"`
	Failed    int `json:"failed,omitempty"`
	Cancelled int `json:"cancelled,omitempty"`
	Lost      int `json:"lost,omitempty"`
}

// Context is what the kept tasks do not tell of a context.
type Context struct {
	Name string `json:"name"`
	Verdict
	Empty  bool           `json:"empty,omitempty"`
	Owners []OwnerVerdict `json:"owners,omitempty"`
}

// Verdict is what the kept tasks do not tell of how a context's tasks stand.
type Verdict struct {
	Forgotten EndedCounts `json:"forgotten"`
	Failing   bool        `json:"failing,omitempty"`
	FailedAt  Instant     `json:"failed_at,omitempty"`
	Begun     bool        `json:"begun,omitempty"`
}

// OwnerVerdict is the Verdict on one owner's tasks.
type OwnerVerdict struct {
	Owner string `json:"owner"`
	Verdict
}

// Host is a host without its work.
type Host struct {
	Spec        *api.Host        `json:"spec"`
	Instance    string           `json:"instance"`
	Term        string           `json:"term,omitempty"`
	Number      uint64           `json:"number"`
	Interval    time.Duration    `json:"interval,omitempty"`
	Memory      *fleet.MemoryUse `json:"memory,omitempty"`
	HeldByTask  string           `json:"held_by_task,omitempty"`
	HeldBy      string           `json:"held_by_context,omitempty"`
	Lost        bool             `json:"lost,omitempty"`
	Paused      bool             `json:"paused,omitempty"`
	Short       string           `json:"short,omitempty"`
	Left        bool             `json:"left,omitempty"`
	Draining    bool             `json:"draining,omitempty"`
	Drained     bool             `json:"emptied,omitempty"`
	LostAt      Instant          `json:"lost_at,omitempty"`
	Declined    Instant          `json:"declined,omitempty"`
	Deadline    Instant          `json:"deadline,omitempty"`
	BrakeUntil  Instant          `json:"spared_until,omitempty"`
	Losses      []Instant        `json:"losses,omitempty"`
	Aside       string           `json:"aside,omitempty"`
	AsideUntil  Instant          `json:"aside_until,omitempty"`
	Announced   bool             `json:"announced,omitempty"`
	Strikes     int              `json:"strikes,omitempty"`
	OwnersSince uint64           `json:"owners_since,omitempty"`
}

// Origin is what the like tasks of one document have in common.
type Origin struct {
	Spec      int     `json:"kind"`
	Context   string  `json:"c"`
	Owner     string  `json:"o"`
	Trace     string  `json:"trace,omitempty"`
	Submitted Instant `json:"at"`
	// Pin is set with an image. Origins with the same one share their ImageDigest, which is empty until it is known.
	Pin         uint64 `json:"pin,omitempty"`
	ImageDigest string `json:"image_digest,omitempty"`
}

// Request is what a task shares with the other members of its array.
type Request struct {
	ID          string            `json:"id"`
	Anonymous   bool              `json:"anonymous,omitempty"`
	Origin      int               `json:"of"`
	Command     []string          `json:"cmd,omitempty"`
	Env         map[string]string `json:"env,omitempty"`
	Serial      uint64            `json:"n"`
	Fingerprint uint64            `json:"print"`
	// Gang is the serial of the first of its gang. Begun and Failure, a reference, are an array's.
	Gang    uint64 `json:"gang,omitempty"`
	Begun   bool   `json:"begun,omitempty"`
	Failure uint64 `json:"failure,omitempty"`
	// Array is set if the task is an array's remainder, which its created members follow.
	// Version 1 has no remainders, and lists every member.
	Array *Array `json:"array,omitempty"`
}

// Array is how far the members of an array have been created, announced and forgotten.
type Array struct {
	Next               int32   `json:"next,omitempty"`
	Early              []int32 `json:"early,omitempty"`
	Announced          int32   `json:"announced,omitempty"`
	RemainderForgotten bool    `json:"rest_forgotten,omitempty"`
	// Forgotten counts the forgotten members, whether or not they are listed.
	Forgotten EndedCounts `json:"forgotten"`
	Started   Instant     `json:"started,omitempty"`
	Ended     Instant     `json:"ended,omitempty"`
}

// Task is a single task, a member of an array, or the remainder of one.
type Task struct {
	// Request is nil for a member of the last request's array. In version 1, that has no Index and is the next.
	Request   *Request      `json:"request,omitempty"`
	Index     int32         `json:"i,omitempty"`
	Queue     string        `json:"queue,omitempty"`
	State     api.TaskState `json:"s"`
	Attempts  []Attempt     `json:"a,omitempty"`
	Pending   Instant       `json:"pending,omitempty"`
	Started   Instant       `json:"started,omitempty"`
	Ended     Instant       `json:"ended,omitempty"`
	RunTime   time.Duration `json:"run_time,omitempty"`
	ExitCode  *int          `json:"exit,omitempty"`
	Ran       bool          `json:"ran,omitempty"`
	Forgotten bool          `json:"forgotten,omitempty"`
	Retry     *RetryState   `json:"trouble,omitempty"`
}

// RetryState is what only tasks that failed or were stopped have.
type RetryState struct {
	Reason      string   `json:"reason,omitempty"`
	RetriesUsed int      `json:"spent,omitempty"`
	FailedOn    []string `json:"avoid,omitempty"`
	Stopping    string   `json:"stopping,omitempty"`
	Evicted     bool     `json:"evicted,omitempty"`
	Free        bool     `json:"free,omitempty"`
	RetryAt     Instant  `json:"retry_at,omitempty"`
	GivenUp     bool     `json:"given_up,omitempty"`
}

// Attempt is one placement of a task.
type Attempt struct {
	Host  string         `json:"h"`
	Key   string         `json:"k"`
	Event uint64         `json:"e"`
	Since Instant        `json:"at"`
	GPUs  []int          `json:"gpus,omitempty"`
	Why   *placement.Why `json:"why"`
	End   *AttemptEnd    `json:"end,omitempty"`
	// Outputs is the manifest of what it stored.
	Outputs protocol.Digest `json:"outputs,omitempty"`
}

// AttemptEnd is how an attempt ended that its task outlived.
type AttemptEnd struct {
	Started  Instant `json:"started,omitempty"`
	Ended    Instant `json:"ended"`
	ExitCode *int    `json:"exit,omitempty"`
	Reason   string  `json:"reason,omitempty"`
}

// Service is a service without its replicas, which follow it.
type Service struct {
	// Specs has the definition, and then the earlier ones that replicas still run.
	Specs      []*api.Service `json:"specs"`
	Owner      string         `json:"owner"`
	Version    int            `json:"version"`
	Partitions int            `json:"partitions"`
	Deleting   bool           `json:"deleting,omitempty"`
	Created    uint64         `json:"created,omitempty"`
	// Waiting lists the partitions that wait for a copy.
	Waiting []int `json:"waiting,omitempty"`
	// Images lists by version what the tags of its images stand for.
	Images []VersionImage `json:"images,omitempty"`
}

// VersionImage is the image of one version of a service.
type VersionImage struct {
	Version int    `json:"version"`
	Digest  string `json:"digest"`
}

// Replica belongs to the last Service before it.
type Replica struct {
	Key         string                 `json:"key"`
	Partition   int                    `json:"p"`
	Host        string                 `json:"h"`
	Need        api.Resources          `json:"need,omitempty"`
	GPUs        []int                  `json:"gpus,omitempty"`
	Why         string                 `json:"why,omitempty"`
	Role        string                 `json:"role"`
	Epoch       uint64                 `json:"epoch"`
	Spec        int                    `json:"spec,omitempty"`
	Version     int                    `json:"version"`
	Report      protocol.ReplicaReport `json:"report"`
	Since       Instant                `json:"since"`
	Added       Instant                `json:"added"`
	Predecessor string                 `json:"from,omitempty"`
	Top         bool                   `json:"top,omitempty"`
	MayLead     bool                   `json:"may_lead,omitempty"`
	Updating    bool                   `json:"updating,omitempty"`
	Stopping    bool                   `json:"stopping,omitempty"`
	Proven      bool                   `json:"proven,omitempty"`
	Throttled   bool                   `json:"copies,omitempty"`
	Data        change.Data            `json:"data,omitempty"`
	LedLast     bool                   `json:"led_last,omitempty"`
	Interrupted bool                   `json:"interrupted,omitempty"`
	Returned    uint64                 `json:"returned,omitempty"`
	// Instance is empty for the host's present one.
	Instance string `json:"instance,omitempty"`
}
