package core

import (
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// snapshotVersion is the format of a snapshot: frames of a 32-bit length and MessagePack,
// first a poolImage and then its Parts. The field names here are a stored format.
const snapshotVersion = 2

// instant is a time in nanoseconds since 1970, and zero for none.
type instant int64

func instantOf(t time.Time) instant {
	if t.IsZero() {
		return 0
	}
	return instant(t.UnixNano())
}

func (i instant) time() time.Time {
	if i == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(i))
}

type poolImage struct {
	Version int `json:"v"`
	Parts   int `json:"parts"`
	// Tasks is how many are kept, to make room for them at once.
	Tasks     int              `json:"tasks,omitempty"`
	Time      instant          `json:"time"`
	Stamp     protocol.Stamp   `json:"stamp"`
	Secret    string           `json:"secret"`
	Writers   []protocol.Stamp `json:"writers,omitempty"`
	EpochLift uint64           `json:"epoch_lift,omitempty"`
	Cursor    protocol.Cursor  `json:"cursor"`
	NextEvent uint64           `json:"event"`
	Encoding  api.Encoding     `json:"enc"`
	Settings  api.Settings     `json:"settings"`
	Serial    uint64           `json:"serial"`
	Planners  placement.Memory `json:"planners"`
	Rejected  []rejectionImage `json:"rejected,omitempty"`
	Dropped   protocol.Cursor  `json:"dropped"`
	// Tasks are named by their references, and replicas by their keys. Every list is in the state's order.
	Ended        []uint64           `json:"ended,omitempty"`
	Dependents   []dependentsImage  `json:"dependents,omitempty"`
	Reservations []reservationImage `json:"reservations,omitempty"`
	Warned       []uint64           `json:"warned,omitempty"`
	Copies       []string           `json:"copies,omitempty"`
	// Contexts has those of which the kept tasks do not tell all. Those without a task come last, in order.
	Contexts      []contextImage `json:"contexts,omitempty"`
	Cancellations []Cancellation `json:"cancellations,omitempty"`
	Unannounced   []string       `json:"unannounced,omitempty"`
	// Unbegun lists the contexts of which no task has had a host.
	Unbegun []string `json:"unbegun,omitempty"`
}

// partImage has hosts, tasks, a service or replicas. Hosts come first, and services before their replicas.
type partImage struct {
	Hosts []hostImage `json:"hosts,omitempty"`
	// Tasks refer to Sources, and those to Kinds, by index.
	Kinds    []*api.Task    `json:"kinds,omitempty"`
	Sources  []sourceImage  `json:"sources,omitempty"`
	Tasks    []taskImage    `json:"tasks,omitempty"`
	Service  *serviceImage  `json:"service,omitempty"`
	Replicas []replicaImage `json:"replicas,omitempty"`
}

// restBit tells a reference to an array's rest from one to its first member, which has the same serial.
const restBit = 1 << 63

func (t *task) reference() uint64 {
	if t.isRest() {
		return t.serial | restBit
	}
	return t.serial
}

// endedImage counts tasks that have ended.
type endedImage struct {
	Succeeded int `json:"succeeded,omitempty"`
	Failed    int `json:"failed,omitempty"`
	Cancelled int `json:"cancelled,omitempty"`
	Lost      int `json:"lost,omitempty"`
}

func (c *counts) image() endedImage { return endedImage{c[3], c[4], c[5], c[6]} }

func (e endedImage) restore() counts {
	return counts{3: e.Succeeded, 4: e.Failed, 5: e.Cancelled, 6: e.Lost}
}

type contextImage struct {
	Name      string     `json:"name"`
	Forgotten endedImage `json:"forgotten"`
	Failing   bool       `json:"failing,omitempty"`
	FailedAt  instant    `json:"failed_at,omitempty"`
	Empty     bool       `json:"empty,omitempty"`
	Begun     bool       `json:"begun,omitempty"`
}

type rejectionImage struct {
	Refused Refused       `json:"refused"`
	Reason  string        `json:"reason"`
	Code    protocol.Code `json:"code,omitempty"`
}

type dependentsImage struct {
	Of    string   `json:"of"`
	Tasks []uint64 `json:"tasks"`
}

type reservationImage struct {
	Host     string        `json:"host"`
	Task     uint64        `json:"task"`
	Progress instant       `json:"progress"`
	LostWork bool          `json:"lost_work,omitempty"`
	Preempts bool          `json:"preempts,omitempty"`
	Victims  []victimImage `json:"victims,omitempty"`
}

type victimImage struct {
	Task     uint64  `json:"task"`
	Deadline instant `json:"deadline"`
}

type hostImage struct {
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
	Emptied     bool             `json:"emptied,omitempty"`
	LostAt      instant          `json:"lost_at,omitempty"`
	Declined    instant          `json:"declined,omitempty"`
	Deadline    instant          `json:"deadline,omitempty"`
	SparedUntil instant          `json:"spared_until,omitempty"`
	Losses      []instant        `json:"losses,omitempty"`
	Aside       string           `json:"aside,omitempty"`
	AsideUntil  instant          `json:"aside_until,omitempty"`
	Announced   bool             `json:"announced,omitempty"`
	Strikes     int              `json:"strikes,omitempty"`
	OwnersSince uint64           `json:"owners_since,omitempty"`
}

type sourceImage struct {
	Kind      int     `json:"kind"`
	Context   string  `json:"c"`
	Owner     string  `json:"o"`
	Trace     string  `json:"trace,omitempty"`
	Submitted instant `json:"at"`
}

// requestImage is what a task shares with the rest of its array.
type requestImage struct {
	ID        string            `json:"id"`
	Anonymous bool              `json:"anonymous,omitempty"`
	Source    int               `json:"of"`
	Command   []string          `json:"cmd,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	Serial    uint64            `json:"n"`
	Print     uint64            `json:"print"`
	// Gang is the serial of the first of its gang. Begun and Failure, a reference, are an array's.
	Gang    uint64 `json:"gang,omitempty"`
	Begun   bool   `json:"begun,omitempty"`
	Failure uint64 `json:"failure,omitempty"`
	// Array is set if the task is an array's rest, which its created members follow.
	// Version 1 has no rests, and lists every member.
	Array *arrayImage `json:"array,omitempty"`
}

type arrayImage struct {
	Next          int32   `json:"next,omitempty"`
	Early         []int32 `json:"early,omitempty"`
	Announced     int32   `json:"announced,omitempty"`
	RestForgotten bool    `json:"rest_forgotten,omitempty"`
	// Forgotten counts the forgotten members, whether or not they are listed.
	Forgotten endedImage `json:"forgotten"`
	Started   instant    `json:"started,omitempty"`
	Ended     instant    `json:"ended,omitempty"`
}

type taskImage struct {
	// Request is nil for a member of the last request's array. In version 1, that has no Index and is the next.
	Request   *requestImage  `json:"request,omitempty"`
	Index     int32          `json:"i,omitempty"`
	Queue     string         `json:"queue,omitempty"`
	State     api.TaskState  `json:"s"`
	Attempts  []attemptImage `json:"a,omitempty"`
	Pending   instant        `json:"pending,omitempty"`
	Started   instant        `json:"started,omitempty"`
	Ended     instant        `json:"ended,omitempty"`
	RunTime   time.Duration  `json:"run_time,omitempty"`
	ExitCode  *int           `json:"exit,omitempty"`
	Ran       bool           `json:"ran,omitempty"`
	Forgotten bool           `json:"forgotten,omitempty"`
	Trouble   *troubleImage  `json:"trouble,omitempty"`
}

// troubleImage is what most tasks lack.
type troubleImage struct {
	Reason   string   `json:"reason,omitempty"`
	Spent    int      `json:"spent,omitempty"`
	FailedOn []string `json:"avoid,omitempty"`
	Stopping string   `json:"stopping,omitempty"`
	Evicted  bool     `json:"evicted,omitempty"`
	Free     bool     `json:"free,omitempty"`
	RetryAt  instant  `json:"retry_at,omitempty"`
	GivenUp  bool     `json:"given_up,omitempty"`
}

type attemptImage struct {
	Host  string         `json:"h"`
	Key   string         `json:"k"`
	Event uint64         `json:"e"`
	Since instant        `json:"at"`
	GPUs  []int          `json:"gpus,omitempty"`
	Why   *placement.Why `json:"why"`
	End   *endImage      `json:"end,omitempty"`
}

type endImage struct {
	Started  instant `json:"started,omitempty"`
	Ended    instant `json:"ended"`
	ExitCode *int    `json:"exit,omitempty"`
	Reason   string  `json:"reason,omitempty"`
}

func (e *attemptEnd) image() *endImage {
	if e == nil {
		return nil
	}
	return &endImage{instantOf(e.started), instantOf(e.ended), e.exitCode, e.reason}
}

func (e *endImage) restore() *attemptEnd {
	if e == nil {
		return nil
	}
	return &attemptEnd{e.Started.time(), e.Ended.time(), e.ExitCode, e.Reason}
}
