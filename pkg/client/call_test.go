package client_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
)

func TestAQueryThatTheWorkerLacksIsNoOutage(t *testing.T) {
	p := newPool(t)
	nc, err := nats.Connect(p.url)
	p.check(err)
	defer nc.Close()
	_, err = nc.Subscribe(bus.Pool(api.DefaultPool).Query("*", protocol.OpPing.Name()), func(msg *nats.Msg) {
		_ = msg.Respond(codec.MustMarshal(protocol.EmptyReply{}))
	})
	p.check(errors.Join(err, nc.Flush()))
	c := p.client(client.Config{})
	c.SetTimeout(50 * time.Millisecond)
	// A ping that is late makes it an outage after all.
	p.eventually("the query is named as the cause", func() bool {
		_, err := c.Status(p.ctx, "any")
		return err != nil && !errors.Is(err, client.ErrNoWorker) && strings.Contains(err.Error(), `does not serve the query "status"`)
	})
}
