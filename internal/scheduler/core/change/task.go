package change

import (
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// OfTasks is a change that the table of tasks applies.
type OfTasks interface {
	Change
	isOfTasks()
}

type ofTasks struct{}

func (ofTasks) isOfTasks() {}

// TaskRef names the task that a change is about.
type TaskRef struct {
	ofTasks
	Task, Context, Trace string
	// Host and Attempt are those of the attempt that is under way, unless the kind says otherwise.
	Host    string
	Attempt int
}

// Subject returns the task's id.
func (c *TaskRef) Subject() string { return c.Task }

func (c *TaskRef) bind(b *binder) {
	link(b, &c.Task, &b.Task)
	link(b, &c.Context, &b.Context)
	link(b, &c.Trace, &b.Trace)
	link(b, &c.Host, &b.Host)
	link(b, &c.Attempt, &b.Attempt)
}

// Result is how an attempt ended.
type Result struct {
	ExitCode *int
	Reason   string
	// RunTime is zero unless the host measured it.
	RunTime time.Duration
	// Outputs is the manifest of what the attempt stored, if anything.
	Outputs protocol.Digest
}

func (c *Result) bind(b *binder) {
	link(b, &c.ExitCode, &b.ExitCode)
	link(b, &c.Reason, &b.Reason)
	link(b, &c.RunTime, &b.RunTime)
	link(b, &c.Outputs, &b.Outputs)
}

// Accepted adds a task or an array to the pool.
type Accepted struct {
	TaskRef
	Owner string
	// Spec is the task as it was submitted.
	Spec        *api.Task
	Fingerprint uint64
	// Queue is the leaf that it enters. Empty is the default queue.
	Queue string
	// Gang is the id of the first request of its gang.
	Gang string
	// SameImageAs is the id of the first entry of its document with the same image, if that is another.
	SameImageAs string
	// Lazy marks an array whose members are created as they are needed. Format 1 created them all at once.
	Lazy bool
	// ResetsContext means that its context no longer counts its forgotten tasks.
	ResetsContext bool
	// ResetsOwner means the same for the verdict on its owner's tasks there.
	ResetsOwner bool
}

func (c *Accepted) bind(b *binder) {
	c.TaskRef.bind(b)
	link(b, &c.Owner, &b.Client)
	linkRequired(b, &c.Spec, &b.Spec)
	link(b, &c.Fingerprint, &b.Fingerprint)
	link(b, &c.Queue, &b.Queue)
	link(b, &c.Gang, &b.Gang)
	link(b, &c.SameImageAs, &b.SameImageAs)
	link(b, &c.Lazy, &b.Lazy)
	link(b, &c.ResetsContext, &b.Afresh)
	link(b, &c.ResetsOwner, &b.OwnerAfresh)
}

// Created makes the member of an array that it names, as most changes that name one do.
type Created struct{ TaskRef }

// Queued announces that a task waits. It changes nothing.
type Queued struct {
	TaskRef
	Reason string
}

func (c *Queued) bind(b *binder) {
	c.TaskRef.bind(b)
	link(b, &c.Reason, &b.Reason)
}

// Reserved keeps Host for a waiting task.
type Reserved struct {
	TaskRef
	// Preempts means that victims are stopped to make the room.
	Preempts bool
}

func (c *Reserved) bind(b *binder) {
	c.TaskRef.bind(b)
	link(b, &c.Preempts, &b.Preempts)
}

// Unreserved ends a task's reservation of Host, and those of the rest of its gang.
type Unreserved struct {
	TaskRef
	Reason string
}

func (c *Unreserved) bind(b *binder) {
	c.TaskRef.bind(b)
	link(b, &c.Reason, &b.Reason)
}

// Preempting warns a victim that it is stopped at StopAt, to make room for the task For.
type Preempting struct {
	TaskRef
	For    string
	StopAt time.Time
	Reason string
}

func (c *Preempting) bind(b *binder) {
	c.TaskRef.bind(b)
	link(b, &c.For, &b.For)
	linkTime(b, &c.StopAt, &b.Deadline)
	link(b, &c.Reason, &b.Reason)
}

// Assigned begins the attempt that Host and Attempt name.
type Assigned struct {
	TaskRef
	GPUs []int
	Why  *placement.Why
	// AdoptedKey is the key of an attempt that began in history which the store has lost.
	AdoptedKey string
}

func (c *Assigned) bind(b *binder) {
	c.TaskRef.bind(b)
	link(b, &c.GPUs, &b.GPUs)
	linkRequired(b, &c.Why, &b.Why)
	link(b, &c.AdoptedKey, &b.Key)
}

// Started notes that an attempt's process runs.
type Started struct{ TaskRef }

// Stopping orders an attempt to stop. Its capacity stays taken until it has.
type Stopping struct {
	TaskRef
	Reason string
	// Evicted means that the attempt ends and the task goes on, and Free that this uses no retry.
	Evicted, Free bool
}

func (c *Stopping) bind(b *binder) {
	c.TaskRef.bind(b)
	link(b, &c.Reason, &b.Reason)
	link(b, &c.Evicted, &b.Evicted)
	link(b, &c.Free, &b.Free)
}

// Retrying ends an attempt, and has the task wait for another.
type Retrying struct {
	TaskRef
	Result
	// Free means that the attempt uses no retry. Nor does one that its host Declined to start.
	Free, Declined bool
	// GivenUp means that the attempt's lost host may still run it, so that it can be reclaimed.
	GivenUp bool
	// Avoid lists the hosts that the next attempt stays off.
	Avoid []string
	// RetryAt is the end of the pause before the next attempt, or zero for none.
	RetryAt time.Time
}

func (c *Retrying) bind(b *binder) {
	c.TaskRef.bind(b)
	c.Result.bind(b)
	link(b, &c.Free, &b.Free)
	link(b, &c.Declined, &b.Declined)
	link(b, &c.GivenUp, &b.GivenUp)
	link(b, &c.Avoid, &b.Avoid)
	linkTime(b, &c.RetryAt, &b.Deadline)
}

// RetryDue ends the pause before a retry.
type RetryDue struct{ TaskRef }

// Forgiven lets a waiting task use the hosts that it has failed on.
type Forgiven struct{ TaskRef }

// Reclaimed undoes the retry of the attempt that Host and Attempt name, which had been given up.
type Reclaimed struct {
	TaskRef
	Reason string
}

func (c *Reclaimed) bind(b *binder) {
	c.TaskRef.bind(b)
	link(b, &c.Reason, &b.Reason)
}

// MemberDone notes that a member of a gang has exited with 0 while the gang may still restart.
type MemberDone struct {
	TaskRef
	Result
}

func (c *MemberDone) bind(b *binder) {
	c.TaskRef.bind(b)
	c.Result.bind(b)
}

// Ended gives a task its final state, which is also the stored name of the change.
type Ended struct {
	TaskRef
	Result
	State api.TaskState
}

func (c *Ended) bind(b *binder) {
	c.TaskRef.bind(b)
	c.Result.bind(b)
	link(b, (*string)(&c.State), (*string)(&b.Kind))
}

// RemainderCancelled ends all the members of the array Task that have not been created.
type RemainderCancelled struct {
	TaskRef
	Reason string
}

func (c *RemainderCancelled) bind(b *binder) {
	c.TaskRef.bind(b)
	link(b, &c.Reason, &b.Reason)
}

// RemainderAnnounced stands for the `cancelled` events of Count such members, from Index on.
type RemainderAnnounced struct {
	TaskRef
	Reason       string
	Index, Count int
}

func (c *RemainderAnnounced) bind(b *binder) {
	c.TaskRef.bind(b)
	link(b, &c.Reason, &b.Reason)
	link(b, &c.Index, &b.Index)
	link(b, &c.Count, &b.Count)
}

// Cancellation is a request to cancel tasks or a context. Its field names are a stored format.
type Cancellation struct {
	// Request is its sequence in the control stream.
	Request uint64   `json:"request"`
	Client  string   `json:"client"`
	IDs     []string `json:"ids,omitempty"`
	Context string   `json:"context,omitempty"`
	// Serial is that of the last task that had arrived. Later ones are left alone.
	Serial uint64 `json:"serial"`
}

// ImagePinned gives an attempt's host the digest of its image. The first one holds for all
// the tasks of the document that name that image.
type ImagePinned struct {
	TaskRef
	Digest string
}

func (c *ImagePinned) bind(b *binder) {
	c.TaskRef.bind(b)
	link(b, &c.Digest, &b.ImageDigest)
}

// CancellationBegun stores a cancellation that is too large for one step.
type CancellationBegun struct {
	ofTasks
	Cancellation
}

func (c *CancellationBegun) bind(b *binder) { link(b, &c.Cancellation, nested(b, &b.Cancellation)) }

// CancellationEnded drops a stored cancellation that has been carried out.
type CancellationEnded struct {
	ofTasks
	Request uint64
}

func (c *CancellationEnded) bind(b *binder) { link(b, &c.Request, &nested(b, &b.Cancellation).Request) }

// Forgotten drops the Count tasks that ended first.
type Forgotten struct {
	ofTasks
	Count int
	// Counted means that they still count in their contexts. In format 1 they did not.
	Counted bool
}

func (c *Forgotten) bind(b *binder) {
	link(b, &c.Count, &b.Count)
	link(b, &c.Counted, &b.Counted)
}

// ForgottenEarly drops the listed ended tasks and remainders of arrays, to make room for their owner.
type ForgottenEarly struct {
	ofTasks
	Tasks []string
}

func (c *ForgottenEarly) bind(b *binder) { link(b, &c.Tasks, &b.Tasks) }

// OutputsExpired drops the listed ended tasks and remainders of arrays, which name outputs. They are listed oldest first.
type OutputsExpired struct {
	ofTasks
	Tasks []string
}

func (c *OutputsExpired) bind(b *binder) { link(b, &c.Tasks, &b.Tasks) }

// ContextForgotten drops a context that was kept without tasks.
type ContextForgotten struct {
	ofTasks
	Context string
}

func (c *ContextForgotten) bind(b *binder) { link(b, &c.Context, &b.Context) }
