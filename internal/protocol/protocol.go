// Package protocol owns the messages between workers, agents and clients. All of them are
// MessagePack, written and read through package codec.
//
//   - A client changes the pool with a document (package api) or a Request (control.go), and
//     reads it with the queries in operations.go.
//   - A worker sends an agent Orders, and gets Heartbeats and Reports back (agent.go, replica.go).
//   - A worker whose store has gone back in time asks agents what they run (recovery.go).
//
// A field's key on the wire never changes, and a reader skips keys that it does not know.
package protocol

import (
	"fmt"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

// Version is the format of the messages here. A reader refuses a larger one.
const Version = 1

// MaxControlBytes limits a query, a request, a heartbeat or a message of reports.
const MaxControlBytes = 512 << 10

// Decode reads a message that was sent to a worker. version points to the message's own field.
func Decode(data []byte, message any, version *int) error {
	if len(data) > MaxControlBytes {
		return fmt.Errorf("the message has %d bytes, and the limit is %d", len(data), MaxControlBytes)
	}
	return DecodeLarge(data, message, version)
}

// DecodeLarge is Decode for a message that only the server's max_payload limits.
func DecodeLarge(data []byte, message any, version *int) error {
	if err := codec.Unmarshal(data, message); err != nil {
		return fmt.Errorf("the message cannot be read: %w", err)
	}
	if *version != Version {
		return fmt.Errorf("the message has format version %d, and this worker reads version %d", *version, Version)
	}
	return nil
}
