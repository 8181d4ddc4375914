package protocol

import "github.com/billet-sched/billet/pkg/api"

// An agent whose token is not in the ledger has taken orders that the pool has since lost, as
// after a restore. The worker then finds out what the agent runs, before it gives it orders.

// InventoryRequest asks an agent for a page of its Inventory.
type InventoryRequest struct {
	// After is the last key of the page before.
	After string `json:"after,omitempty"`
}

// InventoryPage is the most attempts that one heartbeat lists.
const InventoryPage = 256

// Inventory answers an InventoryRequest with the attempts that an agent holds and those that it
// last ran, in order of key.
type Inventory struct {
	After    string           `json:"after,omitempty"`
	Attempts []InventoryEntry `json:"attempts,omitempty"`
	More     bool             `json:"more,omitempty"`
	// Incomplete means that the agent has run attempts that it no longer lists.
	Incomplete bool `json:"forgetful,omitempty"`
	// Leading means that a replica has yet to leave its top role, which an audit withdraws.
	Leading bool `json:"leading,omitempty"`
}

// InventoryEntry is an Inventory's entry for one attempt, with the fields of the Attempt that the agent
// stored. It has no command and no environment, because an attempt is never started from it.
type InventoryEntry struct {
	Report      `json:"report,noinline"` //nolint:staticcheck // The codec reads this tag as MessagePack's.
	Task        string                   `json:"task,omitempty"`
	Number      int                      `json:"number,omitempty"`
	Fingerprint uint64                   `json:"print,omitempty"`
	MAC         uint64                   `json:"seal,omitempty"`
	Owner       string                   `json:"owner,omitempty"`
	Context     string                   `json:"context,omitempty"`
	// Token is that of the order which started it.
	Token FencingToken `json:"stamp"`
	// The rest is dropped once the pool has confirmed the attempt's end.
	Exclusivity    api.Exclusivity `json:"exclusivity,omitempty"`
	Resources      api.Resources   `json:"resources,omitempty"`
	GPUs           []int           `json:"gpus,omitempty"`
	DedicatedCores bool            `json:"dedicated_cores,omitempty"`
}

// Ended reports whether the attempt has an outcome.
func (h *InventoryEntry) Ended() bool { return h.Outcome != "" }
