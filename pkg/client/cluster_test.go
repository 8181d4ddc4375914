package client_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus/embedded"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/nettest"
)

func TestAClusterWithoutLeadersIsWaitedForAndNotTakenForEmpty(t *testing.T) {
	p := newPool(t)
	member, err := embedded.Start(embedded.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir(), Cluster: embedded.Cluster{
		Name: "n1", Listen: "127.0.0.1:0", Routes: []string{nettest.ClosedPort(t)},
	}})
	p.check(err)
	t.Cleanup(member.Stop)
	p.url = member.URL()
	c := p.client(client.Config{})
	c.SetTimeout(shortTimeout)
	outlasts := func(want error, call func() error) {
		t.Helper()
		began := time.Now()
		err := call()
		if took := time.Since(began); !errors.Is(err, want) || took < 3*shortTimeout || strings.Contains(err.Error(), "does not know") {
			t.Errorf("gave up after %s with %v, want %v", took, err, want)
		}
	}
	ping := func() error { return c.Ping(p.ctx) }
	outlasts(client.ErrNoWorker, ping)
	outlasts(client.ErrNoWorker, func() error {
		_, err := c.Submit(p.ctx, api.Document{Tasks: []api.Task{shell("a", "true")}})
		return err
	})
	member.Stop()
	outlasts(client.ErrNoServer, ping)
}
