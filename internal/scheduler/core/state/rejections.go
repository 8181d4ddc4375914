package state

import (
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/snapshot"
)

// maxRejections is how many rejections are kept for their senders to ask about.
const maxRejections = 4096

// rejections remembers the latest.
type rejections struct {
	list []snapshot.Rejection
	// dropped is the newest message in each stream whose rejection is no longer kept.
	dropped protocol.Cursor
}

func (r *rejections) add(rejection snapshot.Rejection) {
	if len(r.list) == maxRejections {
		r.dropped = r.dropped.Furthest(r.list[0].Refused.Message)
		r.list = r.list[1:]
	}
	r.list = append(r.list, rejection)
}

// rewind drops the rejections of messages that an inbox has lost, whose sequences it gives out again.
func (r *rejections) rewind(to protocol.Cursor) {
	r.list = slices.DeleteFunc(r.list, func(r snapshot.Rejection) bool { return !to.Reached(r.Refused.Message) })
	r.dropped = r.dropped.Earliest(to)
}

// Rejections says why the parts of a decided message were refused, if any were.
// known is false if the message is so old that its rejections may have been dropped.
func (v *View) Rejections(message protocol.Cursor) (list []protocol.Rejection, known bool) {
	for _, r := range slices.Backward(v.rejections.list) {
		of := r.Refused.Message
		sameStream := (of.Control == 0) == (message.Control == 0)
		if of == message {
			list = append(list, protocol.Rejection{Document: r.Refused.Document, Reason: r.Reason, Code: r.Code})
		} else if sameStream && message.Reached(of) {
			break
		}
	}
	slices.Reverse(list)
	return list, !v.rejections.dropped.Reached(message)
}
