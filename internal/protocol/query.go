package protocol

import (
	"fmt"
	"time"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Request is an operator's message on a control subject, sent as a request for
// JetStream's acknowledgement.
type Request struct {
	Version int `json:"v"`
	// Cancel lists tasks. One unknown id refuses the whole request.
	Cancel []string `json:"cancel,omitempty"`
	// A request has only one of Cancel and the following. Each is harmless to repeat.
	Scale *api.Scale `json:"scale,omitempty"`
	// CancelContext names a context, all of whose tasks are cancelled.
	CancelContext string `json:"cancel_context,omitempty"`
	// Delete names a service.
	Delete     string        `json:"delete,omitempty"`
	Drain      *Drain        `json:"drain,omitempty"`
	Rebalance  bool          `json:"rebalance,omitempty"`
	AcceptLoss *AcceptLoss   `json:"accept_loss,omitempty"`
	Settings   *api.Settings `json:"settings,omitempty"`
}

// Validate checks that a request asks for exactly one thing.
func (r *Request) Validate() error {
	kinds := 0
	for _, given := range []bool{len(r.Cancel) > 0, r.Scale != nil, r.CancelContext != "", r.Delete != "", r.Drain != nil, r.Rebalance, r.Settings != nil, r.AcceptLoss != nil} {
		if given {
			kinds++
		}
	}
	if kinds != 1 {
		return fmt.Errorf("a request must ask for one thing that this worker knows, and this asks for %d", kinds)
	}
	return nil
}

// Drain empties a host, or with Undo puts it back in service.
type Drain struct {
	Host string `json:"host"`
	// Within is the time from the worker's decision to the deadline. Nil means none.
	Within *time.Duration `json:"within,omitempty"`
	Undo   bool           `json:"undo,omitempty"`
}

// Cursor is a position in the two inbox streams.
type Cursor struct {
	Submissions uint64 `json:"submissions,omitempty"`
	Control     uint64 `json:"control,omitempty"`
}

// Reached reports whether c is at or past d in both streams.
func (c Cursor) Reached(d Cursor) bool {
	return c.Submissions >= d.Submissions && c.Control >= d.Control
}

// Furthest returns the later of c and d in each stream.
func (c Cursor) Furthest(d Cursor) Cursor {
	return Cursor{Submissions: max(c.Submissions, d.Submissions), Control: max(c.Control, d.Control)}
}

// Earliest returns the earlier of c and d in each stream.
func (c Cursor) Earliest(d Cursor) Cursor {
	return Cursor{Submissions: min(c.Submissions, d.Submissions), Control: min(c.Control, d.Control)}
}

// Op is the last token of a query's subject.
type Op string

// The queries. Each comment names the fields of Query that it reads and those
// of Answer that it fills.
const (
	// OpPing fills nothing. It shows that the pool has a writing worker.
	OpPing Op = "ping"
	// OpOutcome reads Of, which names one message in one inbox stream, and fills
	// Rejections. It is held until the message has been decided.
	OpOutcome Op = "outcome"
	// OpStatus reads Task and fills Tasks with it. With Wait it is held while the
	// task is pending.
	OpStatus Op = "status"
	// OpWait reads Tasks, at most MaxPage of them. It is held until the first is
	// final, and fills Tasks with the longest prefix that is final and fits a reply.
	OpWait Op = "wait"
	// OpKnown reads Tasks, at most MaxPage of them. It fills Tasks with those that the pool has
	// among the first Next, which are as many as fit a reply.
	OpKnown Op = "known"
	// OpTasks reads Filter and Page, and fills Tasks, in order of arrival, and Page.
	OpTasks Op = "tasks"
	// OpHosts reads Page and fills Hosts, in order of id, and Page.
	OpHosts Op = "hosts"
	// OpServices reads Page and fills Services, in order of name, and Page. With
	// Service it fills that one alone.
	OpServices Op = "services"
	// OpReplicas reads Service and Page, and fills Replicas, in order of partition, and Page.
	OpReplicas Op = "replicas"
	// OpDrain reads Host and fills Drain.
	OpDrain Op = "drain"
	// OpRebalance fills Rebalance with the latest plan. With Preview, a random name
	// for one dry run, it fills in what a new plan would be, or nothing while that
	// is being worked out: ask again under the same name.
	OpRebalance Op = "rebalance"
	// OpQueues reads Page and fills Queues, parents first, and Page.
	OpQueues Op = "queues"
	// OpContext reads Context and fills Context. With Wait it is held, and at the end
	// fills nothing, while the context has tasks that have not ended.
	OpContext Op = "context"
	// OpRecords reads Context, Records and Page, and fills Views and Page.
	OpRecords Op = "records"
	// OpSettings fills Settings.
	OpSettings Op = "settings"
	// OpWhy reads Task, which may also name a service, and fills Why.
	OpWhy Op = "why"
	// OpOutput reads Task, Attempt, Stdout, Stderr, Reader and Wait, and fills Output. Replica,
	// the ID of one that has not been dropped, may stand in for Task and Attempt.
	OpOutput Op = "output"
	// OpEvents and OpActivity read From and Wait, and fill Messages and Next.
	// Messages start later than From if the stream no longer holds that sequence.
	OpEvents   Op = "events"
	OpActivity Op = "activity"
)

const (
	// MaxHold is how long a worker or an agent holds a query that waits. It then
	// answers with what it has, and the caller asks again.
	MaxHold = time.Second
	// MaxPage is the most items that one query names or one answer lists.
	MaxPage = 1000
)

// Query is the body of every query.
type Query struct {
	Version int `json:"v"`
	// After is a position that the answer must reflect, so that a client reads its
	// own writes. If the worker is not there within MaxHold, the answer is Behind.
	After   Cursor          `json:"after"`
	Of      Cursor          `json:"of"`
	Task    string          `json:"task,omitempty"`
	Tasks   []string        `json:"tasks,omitempty"`
	Context string          `json:"context,omitempty"`
	Filter  *TaskFilter     `json:"filter,omitempty"`
	Service string          `json:"service,omitempty"`
	Replica string          `json:"replica,omitempty"`
	Host    string          `json:"host,omitempty"`
	Preview string          `json:"preview,omitempty"`
	Records *activity.Query `json:"records,omitempty"`
	// Page is empty, or the Page of the previous answer.
	Page string `json:"page,omitempty"`
	// Attempt counts from 1.
	Attempt int          `json:"attempt,omitempty"`
	Stdout  int64        `json:"stdout,omitempty"`
	Stderr  int64        `json:"stderr,omitempty"`
	Reader  OutputReader `json:"reader,omitempty"`
	// From is a stream sequence. Zero asks only for Next, the sequence of the
	// first message that is still to come.
	From uint64 `json:"from,omitempty"`
	Wait bool   `json:"wait,omitempty"`
}

// TaskFilter is the client's, which describes it.
type TaskFilter struct {
	Context string        `json:"context,omitempty"`
	State   api.TaskState `json:"state,omitempty"`
	Host    string        `json:"host,omitempty"`
	Owner   string        `json:"owner,omitempty"`
	Queue   string        `json:"queue,omitempty"`
	Array   string        `json:"array,omitempty"`
	Newest  bool          `json:"newest,omitempty"`
	Folded  bool          `json:"folded,omitempty"`
}

// Answer is the body of every reply to a query.
type Answer struct {
	Failure    *Failure               `json:"failure,omitempty"`
	Rejections []Rejection            `json:"rejections,omitempty"`
	Tasks      []api.TaskStatus       `json:"tasks,omitempty"`
	Hosts      []api.HostStatus       `json:"hosts,omitempty"`
	Services   []api.ServiceStatus    `json:"services,omitempty"`
	Replicas   []api.ReplicaStatus    `json:"replicas,omitempty"`
	Views      []activity.View        `json:"views,omitempty"`
	Queues     []activity.QueueStatus `json:"queues,omitempty"`
	Context    *api.ContextStatus     `json:"context,omitempty"`
	Drain      *api.DrainStatus       `json:"drain,omitempty"`
	Rebalance  *activity.Rebalance    `json:"rebalance,omitempty"`
	Settings   *api.Settings          `json:"settings,omitempty"`
	Why        *activity.Explanation  `json:"why,omitempty"`
	Output     *Output                `json:"output,omitempty"`
	Messages   []Message              `json:"messages,omitempty"`
	Next       uint64                 `json:"next,omitempty"`
	// Page is empty on the last page.
	Page string `json:"page,omitempty"`
}

// Message is an entry of a public stream, as it is stored.
type Message struct {
	Seq         uint64       `json:"seq"`
	Encoding    api.Encoding `json:"encoding"`
	Traceparent string       `json:"trace,omitempty"`
	Data        []byte       `json:"data"`
}

// Failure is an error that crosses the wire.
type Failure struct {
	Code    FailureCode `json:"code"`
	Message string      `json:"message"`
}

func (f *Failure) Error() string { return f.Message }

// FailureCode is what a caller may branch on.
type FailureCode string

// The kinds of failure.
const (
	// Behind means that the worker has not reached the position asked for. Ask again.
	Behind    FailureCode = "behind"
	NotFound  FailureCode = "not-found"
	BadQuery  FailureCode = "bad-query"
	Forbidden FailureCode = "forbidden"
	// Unavailable means that the host or stream with the answer does not respond.
	Unavailable FailureCode = "unavailable"
	// Full means that the worker is waiting for room in the store.
	Full FailureCode = "full"
)
