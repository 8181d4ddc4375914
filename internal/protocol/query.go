package protocol

import (
	"bytes"
	"fmt"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

// Query is the request of any Op: a pointer to a struct that embeds QueryHeader.
type Query interface{ Header() *QueryHeader }

// QueryHeader has the fields that every query carries beside its own.
type QueryHeader struct {
	Version int `json:"v"`
	// After is a position that the reply must reflect, so that a client reads its
	// own writes. If the worker is not there within MaxHold, the query fails as Behind.
	After Cursor `json:"after"`
}

// Header implements Query.
func (h *QueryHeader) Header() *QueryHeader { return h }

// FailureReply is sent in place of an Op's own reply when the query fails.
type FailureReply struct {
	Failure *Failure `json:"failure"`
}

// failurePrefix begins every encoded FailureReply: a map of one entry, whose key is "failure".
const failurePrefix = "\x81\xa7failure"

// DecodeReply reads the answer to a query. If the query failed, the error is a *Failure.
func (op Op[Request, Reply]) DecodeReply(data []byte) (*Reply, error) {
	var failed FailureReply
	if bytes.HasPrefix(data, []byte(failurePrefix)) && codec.Unmarshal(data, &failed) == nil && failed.Failure != nil {
		return nil, failed.Failure
	}
	reply := new(Reply)
	if err := codec.Unmarshal(data, reply); err != nil {
		return nil, fmt.Errorf("read the answer to a %s query: %w", op, err)
	}
	return reply, nil
}

// Failure is why a query has no reply.
type Failure struct {
	Code    FailureCode `json:"code"`
	Message string      `json:"message"`
}

func (f *Failure) Error() string { return f.Message }

// FailureCode is what a caller may branch on.
type FailureCode string

// The kinds of failure.
const (
	// Behind means that the worker cannot answer yet, or is handing over. Ask again.
	Behind    FailureCode = "behind"
	NotFound  FailureCode = "not-found"
	BadQuery  FailureCode = "bad-query"
	Forbidden FailureCode = "forbidden"
	// Unavailable means that the host or stream with the answer does not respond.
	Unavailable FailureCode = "unavailable"
	// Full means that the worker is waiting for room in the store.
	Full FailureCode = "full"
)
