package bus

import "github.com/billet-sched/billet/internal/protocol/naming"

// Stream is one of a pool's JetStream streams.
type Stream string

// The streams of a pool.
const (
	// Submissions and Control are the inbox. They are apart so that a backlog of
	// submissions never delays a report that frees capacity.
	Submissions Stream = "submissions"
	Control     Stream = "control"
	Ledger      Stream = "ledger"
	Events      Stream = "events"
	Activity    Stream = "activity"
	// Snapshots is the stream of an object store.
	Snapshots Stream = "snapshots"
)

// StreamName is the name that JetStream knows one of the pool's streams by.
func (p Pool) StreamName(s Stream) string {
	if s == Snapshots {
		return "OBJ_" + naming.Stream(p, string(s))
	}
	return naming.Stream(p, string(s))
}
