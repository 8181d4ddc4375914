package embedded

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/setup"
	"github.com/billet-sched/billet/tests/nettest"
)

func member(t *testing.T, name string, routes ...string) *Server {
	t.Helper()
	s, err := Start(Config{Listen: "127.0.0.1:0", DataDir: t.TempDir(), Cluster: Cluster{Name: name, Listen: "127.0.0.1:0", Routes: routes}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Stop)
	return s
}

func TestMembersDialOnlyTheirRoutes(t *testing.T) {
	t.Parallel()
	hub := member(t, "hub", nettest.ClosedPort(t))
	route := fmt.Sprint(hub.nats.ClusterAddr())
	a, b := member(t, "a", route), member(t, "b", route)
	for deadline := time.Now().Add(time.Minute); hub.nats.NumRemotes() < 2; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the members did not meet")
		}
	}
	// Nothing marks a dial that is not made. One that is made takes a millisecond.
	time.Sleep(time.Second)
	if a.nats.NumRemotes() != 1 || b.nats.NumRemotes() != 1 {
		t.Errorf("members with one route have %d and %d peers", a.nats.NumRemotes(), b.nats.NumRemotes())
	}
}

func TestARouteBeyondLoopbackCountsAsExposed(t *testing.T) {
	for route, want := range map[string]string{
		"127.0.0.2:6222": "", "localhost:6222": "", "[::1]:6222": "", ":6222": "",
		"head-2:6222":           "take a route to head-2",
		"nats://192.0.2.1:6222": "take a route to 192.0.2.1",
	} {
		opts, err := options(Config{DataDir: "pool", Cluster: Cluster{Name: "n1", Routes: []string{"127.0.0.1:6221", route}}})
		if err != nil {
			t.Fatal(err)
		}
		if got := exposed(opts); got != want {
			t.Errorf("the route %s gives %q, want %q", route, got, want)
		}
	}
}

type lines chan string

func (l lines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func TestAStrangerCannotJoinASecuredCluster(t *testing.T) {
	t.Parallel()
	start := func(name, route string, log lines) *Server {
		dir := t.TempDir()
		plan := setup.Plan{Servers: []string{"127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"}, Pools: []string{"p"}, Administrators: []string{"a"}}
		if _, err := setup.Create(dir, plan, nil); err != nil {
			t.Fatal(err)
		}
		cfg := Config{
			Listen: "127.0.0.1:0", DataDir: t.TempDir(), Setup: dir, Log: zerolog.New(log).Level(zerolog.ErrorLevel),
			Cluster: Cluster{Name: name, Listen: "127.0.0.1:0", Routes: []string{route}},
		}
		s, err := Start(cfg)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(s.Stop)
		return s
	}
	log := make(lines, 100)
	ours := start("n1", nettest.ClosedPort(t), log)
	route := fmt.Sprint(ours.nats.ClusterAddr())
	// One has another set-up's certificate, and one has none.
	start("n2", route, nil)
	member(t, "n3", route)
	for refused, deadline := 0, time.After(time.Minute); refused < 4; {
		select {
		case line := <-log:
			if strings.Contains(line, "TLS route handshake error") {
				refused++
			}
		case <-deadline:
			t.Fatalf("only %d handshakes were refused", refused)
		}
	}
	if peers := ours.nats.NumRemotes(); peers != 0 {
		t.Errorf("the member has %d peers", peers)
	}
}
