package step

import (
	"errors"
	"fmt"
	"strings"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
)

// maxReason bounds text from outside that goes into the ledger and into events.
const maxReason = 16 << 10

// Bounded makes text from outside fit to be stored.
func Bounded(text string) string {
	if len(text) > maxReason {
		text = text[:maxReason] + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// refusal is an error with the code that its rejection carries.
type refusal struct {
	error
	code protocol.Code
}

// Refuse returns an error that Reject stores with a code.
func Refuse(code protocol.Code, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), code}
}

// CodeOf returns the code of an error. One without a code comes from validation.
func CodeOf(err error) protocol.Code {
	if r, ok := errors.AsType[refusal](err); ok {
		return r.code
	}
	return protocol.CodeInvalid
}

// Reject refuses a document or a request.
func (s *Step) Reject(what change.Refused, client, trace string, err error) {
	s.Decide(&change.Rejected{Refused: what, Client: Bounded(client), Trace: trace, Reason: Bounded(err.Error()), Code: CodeOf(err)})
}
