package transport

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

func startServer(t *testing.T) string {
	t.Helper()
	s, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true})
	if err != nil {
		t.Fatal(err)
	}
	s.Start()
	t.Cleanup(s.Shutdown)
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	return s.ClientURL()
}

func connect(t *testing.T, urls string, options ...nats.Option) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(urls, append(options, nats.DontRandomize(), nats.Timeout(time.Minute))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(nc.Close)
	return nc
}

// expired is a timeout that has always passed.
const expired = -1

func TestFailoverLeavesASilentServer(t *testing.T) {
	first, second := startServer(t), startServer(t)
	moved := make(chan string, 1)
	nc := connect(t, first+","+second, nats.ReconnectHandler(func(nc *nats.Conn) { moved <- nc.ConnectedUrl() }))
	var f Failover
	if f.Unanswered(nc, expired) || f.Unanswered(nc, time.Hour) {
		t.Fatal("it left before the timeout")
	}
	f.Answered()
	if f.Unanswered(nc, expired) {
		t.Fatal("an answer did not restart the timeout")
	}
	if !f.Unanswered(nc, expired) {
		t.Fatal("it stayed after the timeout")
	}
	if got := <-moved; got != second {
		t.Errorf("it moved to %s, want %s", got, second)
	}
}

func TestFailoverKeepsTheOnlyServer(t *testing.T) {
	nc := connect(t, startServer(t))
	var f Failover
	for range 3 {
		if f.Unanswered(nc, expired) {
			t.Fatal("it left the only server")
		}
	}
}
