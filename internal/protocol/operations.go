package protocol

import (
	"reflect"
	"time"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Op is one kind of query. Its value is the last token of the query's subject, and its type
// names the request and the reply, so that the compiler checks the client and the worker alike.
type Op[Request Query, Reply any] string

// The table of queries. To add one, declare its two types below, and give it a row here and
// in Operations. Package scheduler/rpc then needs a handler, and pkg/client a method.
const (
	OpPing      Op[*EmptyRequest, EmptyReply]         = "ping"
	OpOutcome   Op[*OutcomeRequest, OutcomeReply]     = "outcome"
	OpStatus    Op[*StatusRequest, StatusReply]       = "status"
	OpWait      Op[*WaitRequest, StatusReply]         = "wait"
	OpKnown     Op[*KnownRequest, KnownReply]         = "known"
	OpTasks     Op[*TasksRequest, TasksReply]         = "tasks"
	OpWhy       Op[*WhyRequest, WhyReply]             = "why"
	OpContext   Op[*ContextRequest, ContextReply]     = "context"
	OpRecords   Op[*RecordsRequest, RecordsReply]     = "records"
	OpOutput    Op[*ReadOutputRequest, OutputReply]   = "output"
	OpSession   Op[*SessionQuery, SessionReply]       = "session"
	OpHosts     Op[*ListRequest, HostsReply]          = "hosts"
	OpDrain     Op[*DrainRequest, DrainReply]         = "drain"
	OpQueues    Op[*ListRequest, QueuesReply]         = "queues"
	OpSettings  Op[*EmptyRequest, SettingsReply]      = "settings"
	OpServices  Op[*ServicesRequest, ServicesReply]   = "services"
	OpReplicas  Op[*ReplicasRequest, ReplicasReply]   = "replicas"
	OpRebalance Op[*RebalanceRequest, RebalanceReply] = "rebalance"
	OpEvents    Op[*StreamRequest, StreamReply]       = "events"
	OpActivity  Op[*StreamRequest, StreamReply]       = "activity"
)

// Operations returns every row of the table.
func Operations() []Operation {
	return []Operation{
		OpPing, OpOutcome, OpStatus, OpWait, OpKnown, OpTasks, OpWhy, OpContext, OpRecords, OpOutput, OpSession,
		OpHosts, OpDrain, OpQueues, OpSettings, OpServices, OpReplicas, OpRebalance, OpEvents, OpActivity,
	}
}

// Operation is any Op, for code that goes through the whole table.
type Operation interface {
	// Name is the last token of the query's subject.
	Name() string
	// Types returns the struct types of the request and the reply.
	Types() (request, reply reflect.Type)
}

// Name implements Operation.
func (op Op[Request, Reply]) Name() string { return string(op) }

// Types implements Operation.
func (Op[Request, Reply]) Types() (request, reply reflect.Type) {
	return reflect.TypeFor[Request]().Elem(), reflect.TypeFor[Reply]()
}

const (
	// MaxHold is how long a worker or an agent holds a query that waits. It then
	// answers with what it has, and the caller asks again.
	MaxHold = time.Second
	// MaxPage is the most items that one request names or one reply lists.
	MaxPage = 1000
)

// Lists come in pages. A request's Page is empty, or the Page of the previous reply.
// A reply's Page is empty on the last page.

// EmptyRequest is for a query that needs no arguments.
type EmptyRequest struct{ QueryHeader }

// EmptyReply shows only that the pool has a writing worker.
type EmptyReply struct{}

// ListRequest asks for a page of a list that has no filter.
type ListRequest struct {
	QueryHeader
	Page string `json:"page,omitempty"`
}

// OutcomeRequest asks what became of a message in the inbox. It is held until that has been decided.
type OutcomeRequest struct {
	QueryHeader
	// Of names one message in one inbox stream.
	Of Cursor `json:"of"`
}

// OutcomeReply lists what was refused of the message. The rest was accepted.
type OutcomeReply struct {
	Rejections []Rejection `json:"rejections,omitempty"`
}

// StatusRequest asks where one task or array stands.
type StatusRequest struct {
	QueryHeader
	Task string `json:"task,omitempty"`
	// Wait holds the query while the task is pending.
	Wait bool `json:"wait,omitempty"`
}

// WaitRequest is held until the first of its tasks has ended. The reply has the
// longest prefix of them that has ended and fits a message.
type WaitRequest struct {
	QueryHeader
	// Tasks has at most MaxPage ids.
	Tasks []string `json:"tasks,omitempty"`
}

// StatusReply has tasks in the order in which they were asked for.
type StatusReply struct {
	Tasks []api.TaskStatus `json:"tasks,omitempty"`
}

// KnownRequest asks where tasks stand, some of which the pool may not have.
type KnownRequest struct {
	QueryHeader
	// Tasks has at most MaxPage ids.
	Tasks []string `json:"tasks,omitempty"`
}

// KnownReply has the tasks that the pool has among the first Next that were asked for.
type KnownReply struct {
	Tasks []api.TaskStatus `json:"tasks,omitempty"`
	Next  uint64           `json:"next,omitempty"`
}

// TasksRequest lists tasks.
type TasksRequest struct {
	QueryHeader
	Filter TaskFilter `json:"filter"`
	Page   string     `json:"page,omitempty"`
}

// TaskFilter mirrors client.TaskFilter, which describes the fields.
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

// TasksReply has tasks in order of arrival.
type TasksReply struct {
	Tasks []api.TaskStatus `json:"tasks,omitempty"`
	Page  string           `json:"page,omitempty"`
}

// WhyRequest asks why work waits, or why it went where it did.
type WhyRequest struct {
	QueryHeader
	// Task may also name a service.
	Task string `json:"task,omitempty"`
}

// WhyReply has the explanation.
type WhyReply struct {
	Why *activity.Explanation `json:"why,omitempty"`
}

// ContextRequest asks where a context's tasks stand.
type ContextRequest struct {
	QueryHeader
	Context string `json:"context,omitempty"`
	// Wait holds the query while the context has tasks that have not ended.
	Wait bool `json:"wait,omitempty"`
}

// ContextReply is empty if the request waited, and tasks are still left.
type ContextReply struct {
	Context *api.ContextStatus `json:"context,omitempty"`
}

// RecordsRequest selects from a context's recent activity.
type RecordsRequest struct {
	QueryHeader
	Context string          `json:"context,omitempty"`
	Records *activity.Query `json:"records,omitempty"`
	Page    string          `json:"page,omitempty"`
}

// RecordsReply has the newest first.
type RecordsReply struct {
	Views []activity.View `json:"views,omitempty"`
	Page  string          `json:"page,omitempty"`
}

// ReadOutputRequest asks for what an attempt or a replica has printed. The worker
// finds the host, and sends it an OutputRequest, which describes the last four fields.
type ReadOutputRequest struct {
	QueryHeader
	Task string `json:"task,omitempty"`
	// Attempt counts from 1.
	Attempt int `json:"attempt,omitempty"`
	// Replica, the ID of one that has not been dropped, may stand in for Task and Attempt.
	Replica string       `json:"replica,omitempty"`
	Stdout  int64        `json:"stdout,omitempty"`
	Stderr  int64        `json:"stderr,omitempty"`
	Reader  OutputReader `json:"reader,omitempty"`
	Wait    bool         `json:"wait,omitempty"`
}

// OutputReply has the host's answer.
type OutputReply struct {
	Output *Output `json:"output,omitempty"`
}

// HostsReply has hosts in order of id.
type HostsReply struct {
	Hosts []api.HostStatus `json:"hosts,omitempty"`
	Page  string           `json:"page,omitempty"`
}

// DrainRequest asks what is left on a host.
type DrainRequest struct {
	QueryHeader
	Host string `json:"host,omitempty"`
}

// DrainReply says how far a drain has come.
type DrainReply struct {
	Drain *api.DrainStatus `json:"drain,omitempty"`
}

// QueuesReply has each queue before those beneath it.
type QueuesReply struct {
	Queues []activity.QueueStatus `json:"queues,omitempty"`
	Page   string                 `json:"page,omitempty"`
}

// SettingsReply has the pool's settings as they were applied.
type SettingsReply struct {
	Settings *api.Settings `json:"settings,omitempty"`
}

// ServicesRequest lists services.
type ServicesRequest struct {
	QueryHeader
	// Service, if set, asks for that one alone.
	Service string `json:"service,omitempty"`
	Page    string `json:"page,omitempty"`
}

// ServicesReply has services in order of name.
type ServicesReply struct {
	Services []api.ServiceStatus `json:"services,omitempty"`
	Page     string              `json:"page,omitempty"`
}

// ReplicasRequest lists a service's replicas.
type ReplicasRequest struct {
	QueryHeader
	Service string `json:"service,omitempty"`
	Page    string `json:"page,omitempty"`
}

// ReplicasReply has replicas in order of partition.
type ReplicasReply struct {
	Replicas []api.ReplicaStatus `json:"replicas,omitempty"`
	Page     string              `json:"page,omitempty"`
}

// RebalanceRequest asks for the pool's latest plan.
type RebalanceRequest struct {
	QueryHeader
	// Preview, a random name for one dry run, asks instead what a new plan would be.
	Preview string `json:"preview,omitempty"`
}

// RebalanceReply is empty while a preview is being worked out: ask again under the same name.
type RebalanceReply struct {
	Rebalance *activity.Rebalance `json:"rebalance,omitempty"`
}

// StreamRequest reads the events or the activity stream.
type StreamRequest struct {
	QueryHeader
	// From is the first sequence wanted. Zero asks only for the reply's Next.
	From uint64 `json:"from,omitempty"`
	// Wait holds the query until there is a message.
	Wait bool `json:"wait,omitempty"`
}

// StreamReply starts later than From if the stream no longer holds that sequence.
type StreamReply struct {
	Messages []Message `json:"messages,omitempty"`
	// Next is the sequence to ask for next.
	Next uint64 `json:"next,omitempty"`
}

// Message is an entry of a public stream, as it is stored.
type Message struct {
	Seq         uint64       `json:"seq"`
	Encoding    api.Encoding `json:"encoding"`
	Traceparent string       `json:"trace,omitempty"`
	Data        []byte       `json:"data"`
}
