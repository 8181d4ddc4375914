// Package bus is for programs that reach a pool over NATS themselves: logging in, the
// names of its subjects and streams, and the encodings and trace headers of its messages.
// The embedded server is in a subpackage, so that importing this one does not link it.
package bus

import (
	"cmp"

	"github.com/billet-sched/billet/internal/protocol/naming"
)

// Pool names the subjects and streams of one pool. The name must pass
// api.CheckPool.
//
// The methods that take a client, host or kind also accept "*", to subscribe.
type Pool string

// Submit is where a client sends documents.
func (p Pool) Submit(client string) string { return naming.Subject(p, "submit."+naming.Token(client)) }

// Control is where a client sends requests such as cancellations.
func (p Pool) Control(client string) string {
	return naming.Subject(p, "control."+naming.Token(client))
}

// Query is where a client asks a question.
func (p Pool) Query(client, op string) string {
	return naming.Subject(p, "query."+naming.Token(client)+"."+op)
}

// Report is where an agent says how its attempts stand.
func (p Pool) Report(host string) string { return naming.Subject(p, "report."+naming.Token(host)) }

// Orders is where an agent learns what to run.
func (p Pool) Orders(host string) string { return naming.Subject(p, "orders."+naming.Token(host)) }

// Output is where a worker asks an agent for a task's output.
func (p Pool) Output(host string) string { return naming.Subject(p, "output."+naming.Token(host)) }

// Chunk is where an agent answers one request for output.
func (p Pool) Chunk(host, request string) string {
	return naming.Subject(p, "chunk."+naming.Token(host)+"."+request)
}

// Heartbeat is a host's entry in the heartbeat bucket. A plain publish writes
// it, so an agent needs no rights to the JetStream API.
func (p Pool) Heartbeat(host string) string {
	return naming.Key(p, naming.Heartbeats, naming.HostKey+naming.Token(host))
}

// Event is where an event of one kind is published. An empty host gives "_".
func (p Pool) Event(kind, host string) string {
	return naming.Subject(p, "events."+kind+"."+naming.Token(cmp.Or(host, "_")))
}

// Activity is where the activity records of one queue are published. A service
// is in no queue, which gives "_".
func (p Pool) Activity(queue string) string {
	return naming.Subject(p, "activity."+naming.Token(cmp.Or(queue, "_")))
}
