package bus_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/pkg/bus"
)

// reluctantAuth refuses so many logins, and admits the rest.
type reluctantAuth struct{ refusals atomic.Int32 }

func (d *reluctantAuth) Check(server.ClientAuthentication) bool { return d.refusals.Add(-1) < 0 }

func TestCredentialsAreRefusedOnlyTheSecondTime(t *testing.T) {
	auth := new(reluctantAuth)
	ns := must(server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, AuthTimeout: 60, CustomClientAuthentication: auth,
	}))
	ns.Start()
	defer ns.Shutdown()
	if !ns.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	credentials := nats.UserJWT(func() (string, error) { return "jwt", nil }, func([]byte) ([]byte, error) { return []byte("signed"), nil })
	for refusals, want := range map[int32]error{1: nil, 2: nats.ErrAuthorization} {
		auth.refusals.Store(refusals)
		nc, err := bus.Connect(ns.ClientURL(), bus.AsWorker("w"), credentials, nats.Timeout(time.Minute))
		nc.Close()
		if !errors.Is(err, want) {
			t.Errorf("after %d refusals: %v", refusals, err)
		}
	}
}
