// Package transport owns what all of Billet's programs need in sending over NATS:
// JetStream's acknowledgements, messages in parts, failover between servers, and URLs fit for a log.
package transport

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Acknowledgement reads JetStream's reply to a publish, and returns the sequence
// at which the message was stored. A refusal is a *jetstream.APIError.
func Acknowledgement(reply *nats.Msg) (uint64, error) {
	var ack struct {
		Seq   uint64              `json:"seq"`
		Error *jetstream.APIError `json:"error"`
	}
	err := json.Unmarshal(reply.Data, &ack)
	switch {
	case ack.Error != nil:
		return 0, ack.Error
	case err != nil || ack.Seq == 0:
		return 0, fmt.Errorf("the reply %.80q is not JetStream's acknowledgement", reply.Data)
	}
	return ack.Seq, nil
}

// JetStream's refusals for lack of room.
const (
	codeAccountFull jetstream.ErrorCode = 10002
	codeServerFull  jetstream.ErrorCode = 10023
	codeTooLarge    jetstream.ErrorCode = 10054
	codeStoreFailed jetstream.ErrorCode = 10077
)

// InboxFull reports whether a publish was refused because its stream is at its limit.
func InboxFull(err error) bool {
	e, ok := errors.AsType[*jetstream.APIError](err)
	return ok && e.ErrorCode == codeStoreFailed && e.Description == "maximum bytes exceeded"
}

// InboxClosed reports whether a submission was refused because its stream takes no message
// of that size. The writer closes the stream in that way while it needs the store's last room.
func InboxClosed(err error) bool { return HasCode(err, codeTooLarge) }

// StoreFull reports whether a publish was refused because the server or the account is
// at its storage limit.
func StoreFull(err error) bool {
	return HasCode(err, codeServerFull) || HasCode(err, codeAccountFull)
}

// HasCode reports whether err is JetStream's refusal with that code.
func HasCode(err error, code jetstream.ErrorCode) bool {
	e, ok := errors.AsType[*jetstream.APIError](err)
	return ok && e.ErrorCode == code
}
