package client_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func TestAClientNeedsOnlyItsOwnSubjects(t *testing.T) {
	t.Parallel()
	ns, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoSigs: true,
		Users: []*server.User{{Username: "worker", Password: "w"}, {Username: "ann", Password: "a", Permissions: &server.Permissions{
			Publish: &server.SubjectPermission{Allow: []string{
				"billet.default.submit.ann=b", "billet.default.control.ann=b", "billet.default.query.ann=b.*",
			}},
			Subscribe: &server.SubjectPermission{Allow: []string{"_INBOX.client.ann=b.>"}},
		}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	ns.Start()
	t.Cleanup(ns.WaitForShutdown)
	t.Cleanup(ns.Shutdown)
	if !ns.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	p := &pool{T: t, ctx: t.Context(), url: ns.ClientURL()}
	p.untilCleanup(serveWorker(strings.Replace(p.url, "//", "//worker:w@", 1), scheduler.Config{}))

	login := []nats.Option{nats.UserInfo("ann", "a"), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})}
	c := p.client(client.Config{Options: login})
	p.eventually("the worker answers", func() bool { return !errors.Is(c.Ping(p.ctx), client.ErrNoWorker) })
	p.check(c.Cancel(p.ctx, p.submit(c, shell("a", "true"))...))
	if e := take(p, c.Events(p.ctx, client.Beginning), 2)[1]; e.Kind != api.EventCancelled {
		t.Errorf("the second event is %+v", e)
	}
	if err := p.client(client.Config{Pool: "other", Options: login}).Ping(p.ctx); !errors.Is(err, nats.ErrPermissionViolation) {
		t.Errorf("a pool that is closed to the client gave %v", err)
	}
}
