package core

import (
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func TestARejectionKeepsItsCode(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.submit("ann", api.Task{ID: "mine", Command: []string{"work"}})
	request := func(r protocol.ControlRequest) protocol.Cursor {
		w.control(Control{Sender: "bob", Request: r})
		return protocol.Cursor{Control: w.inbox.Control}
	}
	submit := func(spec api.Task) protocol.Cursor {
		w.submit("bob", spec)
		return protocol.Cursor{Submissions: w.inbox.Submissions}
	}
	want := map[protocol.Cursor]protocol.Code{
		request(protocol.ControlRequest{}):                         protocol.CodeInvalid,
		request(protocol.ControlRequest{Cancel: []string{"none"}}): protocol.CodeNotFound,
		request(protocol.ControlRequest{Cancel: []string{"mine"}}): protocol.CodeForbidden,
		request(protocol.ControlRequest{Delete: "none"}):           protocol.CodeNotFound,
		submit(api.Task{ID: "mine"}):                               protocol.CodeConflict,
		submit(api.Task{Queue: "none"}):                            protocol.CodeNotFound,
		submit(api.Task{Count: DefaultMaxTasks + 1}):               protocol.CodeLimit,
	}
	for name, s := range map[string]*State{"writer": w.writer, "follower": w.follower, "snapshot": w.restored(w.writer)} {
		for message, code := range want {
			if list, _ := s.Rejections(message); len(list) != 1 || list[0].Code != code {
				t.Errorf("the %s rejects %+v with %+v, want the code %q", name, message, list, code)
			}
		}
	}
}
