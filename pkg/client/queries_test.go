package client_test

import (
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
)

// A program need not use this package, so a worker must answer any body that it is sent.
func TestAWorkerAnswersMalformedQueries(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	c := p.client(client.Config{})
	p.submit(c, api.Task{ID: "a", Context: "a", Command: []string{"true"}})
	nc, err := bus.Connect(p.url, bus.AsClient("bob"))
	p.check(err)
	defer nc.Close()
	send := func(op protocol.Operation, body []byte) *protocol.Failure {
		msg, err := nc.RequestWithContext(p.ctx, bus.Pool(api.DefaultPool).Query("bob", op.Name()), body)
		if err != nil {
			t.Fatalf("the %s query %q: %v", op.Name(), body, err)
		}
		var reply protocol.FailureReply
		p.check(codec.Unmarshal(msg.Data, &reply))
		return reply.Failure
	}

	unreadable := [][]byte{nil, []byte("{}"), codec.MustMarshal(map[string]any{}), {0xc0}, {0x90}, {0x81}}
	for _, op := range protocol.Operations() {
		for _, body := range unreadable {
			if failure := send(op, body); failure == nil || failure.Code != protocol.BadQuery {
				t.Errorf("the %s query %q fails with %v", op.Name(), body, failure)
			}
		}
		request, _ := op.Types()
		for field := range request.Fields() {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if field.Anonymous {
				key = "after"
			}
			for _, value := range []any{nil, -1, "99999999999", []any{nil}, map[string]any{}} {
				body := codec.MustMarshal(map[string]any{"v": protocol.Version, "task": "a", "context": "a", key: value})
				_ = send(op, body) // Any answer will do, since some of these are valid.
			}
		}
	}
	p.check(c.Ping(p.ctx))
}
