package protocol

import (
	"fmt"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// ControlRequest asks for one change to the pool. A client sends it on its control subject, and
// waits for JetStream's acknowledgement. Each kind is harmless to repeat.
type ControlRequest struct {
	Version int `json:"v"`
	// Cancel lists tasks. One unknown id refuses the whole request.
	Cancel []string   `json:"cancel,omitempty"`
	Scale  *api.Scale `json:"scale,omitempty"`
	// CancelContext names a context, all of whose tasks are cancelled.
	CancelContext string `json:"cancel_context,omitempty"`
	// Delete names a service.
	Delete     string        `json:"delete,omitempty"`
	Drain      *Drain        `json:"drain,omitempty"`
	Rebalance  bool          `json:"rebalance,omitempty"`
	AcceptLoss *AcceptLoss   `json:"accept_loss,omitempty"`
	Settings   *api.Settings `json:"settings,omitempty"`
	// Announce changes nothing, and shows the writer that the client may submit, since no other can send a
	// ControlRequest. The queries that store files or start a command need that, because a reader can send them too.
	Announce bool `json:"announce,omitempty"`
}

// Validate checks that a request asks for exactly one thing.
func (r *ControlRequest) Validate() error {
	kinds := 0
	for _, given := range []bool{
		len(r.Cancel) > 0, r.Scale != nil, r.CancelContext != "", r.Delete != "",
		r.Drain != nil, r.Rebalance, r.AcceptLoss != nil, r.Settings != nil, r.Announce,
	} {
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

// AcceptLoss gives up the copies that a service's partitions wait for.
type AcceptLoss struct {
	Service string `json:"service"`
	// Partitions is empty for all that wait.
	Partitions []int `json:"partitions,omitempty"`
}
