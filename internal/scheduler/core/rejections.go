package core

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/protocol"
)

// maxReason bounds text from outside that goes into the ledger and into events.
const maxReason = 16 << 10

func bounded(text string) string {
	if len(text) > maxReason {
		text = text[:maxReason] + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

func (s *State) reject(what Refused, client, trace string, err error) {
	s.decide(Change{Kind: rejected, Refused: &what, Client: bounded(client), Trace: trace, Reason: bounded(err.Error()), Code: codeOf(err)})
}

// refusal is an error with the code that its rejection carries.
type refusal struct {
	error
	code protocol.Code
}

func refuse(code protocol.Code, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), code}
}

// codeOf counts an error without a code as one of validation.
func codeOf(err error) protocol.Code {
	if r, ok := errors.AsType[refusal](err); ok {
		return r.code
	}
	return protocol.CodeInvalid
}

// maxRejections is how many refusals are kept for their senders to ask about.
const maxRejections = 4096

// rejections remembers the latest refusals.
type rejections struct {
	list []rejection
	// forgotten is the newest message in each stream whose refusal was dropped.
	forgotten protocol.Cursor
}

type rejection struct {
	Refused
	reason string
	code   protocol.Code
}

func (r *rejections) add(what Refused, reason string, code protocol.Code) {
	if len(r.list) == maxRejections {
		r.forgotten = r.forgotten.Furthest(r.list[0].Message)
		r.list = r.list[1:]
	}
	r.list = append(r.list, rejection{what, reason, code})
}

// rewind drops the refusals of messages that an inbox has lost, whose sequences it gives out again.
func (r *rejections) rewind(to protocol.Cursor) {
	r.list = slices.DeleteFunc(r.list, func(r rejection) bool { return !to.Reached(r.Message) })
	r.forgotten = r.forgotten.Earliest(to)
}

// Rejections says why the parts of a decided message were refused, if any were.
// known is false if the message is so old that its refusals may have been dropped.
func (s *State) Rejections(message protocol.Cursor) (list []protocol.Rejection, known bool) {
	for _, r := range slices.Backward(s.rejections.list) {
		if r.Message == message {
			list = append(list, protocol.Rejection{Document: r.Document, Reason: r.reason, Code: r.code})
		} else if (r.Message.Control == 0) == (message.Control == 0) && message.Reached(r.Message) {
			break
		}
	}
	slices.Reverse(list)
	return list, !s.rejections.forgotten.Reached(message)
}
