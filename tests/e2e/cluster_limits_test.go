package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// account is a server's configuration for one account with the given JetStream limits.
func account(limits string) string {
	return fmt.Sprintf("accounts {POOL {jetstream {%s}, users: [{user: u, password: p}]}}\nno_auth_user: u", limits)
}

// awaitReadiness waits until /readyz gives a status and a body that begin with the first phrase and have the others.
func awaitReadiness(c *harness.Cluster, address, start string, phrases ...string) {
	c.T.Helper()
	expect.Eventually(c.T, func() error {
		reply, err := http.Get("http://" + address + "/readyz")
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		got := fmt.Sprint(reply.StatusCode, " ", string(body))
		matches := err == nil && strings.HasPrefix(got, start)
		for _, phrase := range phrases {
			matches = matches && strings.Contains(got, phrase)
		}
		return expect.That(matches, "/readyz says %q", got)
	})
}

func TestAPoolWorksWithinAServersLimits(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct{ jetstream, accounts string }{
		"max_request_batch":     {"limits {max_request_batch: 3}", ""},
		"max_memory_store":      {"max_memory_store: 0", ""},
		"max_mem":               {"", account("max_mem: 0, max_file: 1G")},
		"max_bytes_required":    {"", account("max_bytes_required: true")},
		"a small account":       {"", account("max_bytes_required: true, max_mem: 16M, max_file: 512M")},
		"disk_max_stream_bytes": {"", account("max_bytes_required: true, disk_max_stream_bytes: 32M, memory_max_stream_bytes: 1M")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.StartServer(t, row.jetstream, row.accounts)
			address := harness.ReserveAddress(t)
			// A snapshot's turn comes only once the writer has set the streams' limits.
			first := c.AddWorker("--snapshot-every", "1s")
			c.Writer()
			var ids []string
			for i := range 8 {
				ids = append(ids, fmt.Sprint("t", i))
				c.Submit(c.QuickTask(ids[i]))
			}
			expect.Eventually(t, func() error {
				snapshots, err := c.JS.Stream(c.Context(), pool.StreamName(bus.Snapshots))
				if err == nil {
					_, err = snapshots.GetLastMsgForSubject(c.Context(), "$O.*.M.*")
				}
				return expect.That(err == nil, "there is no snapshot (%v)", err)
			})
			first.Stop()
			second := c.AddWorker("--http", address)
			c.AwaitHost(c.AddAgent(), api.HostUp)
			c.CheckRanOnce(ids...)
			awaitOutputSent(c, "h1")
			awaitReadiness(c, address, "200 ok")
			for _, w := range []*harness.Process{first, second} {
				for _, line := range w.LogLinesWith(`"error"`) {
					if line.Level == "warn" || line.Level == "error" {
						t.Errorf("%s logged: %s", w.Name, line.Message)
					}
				}
			}

			file := c.Path("pool.backup")
			for _, step := range [][]string{{"backup", file}, {"restore", "--pool", "copy", file}} {
				if r := c.Billet(step[0], step[1:]...); r.Code != 0 {
					t.Errorf("billet %s: %s", step[0], r.Stderr)
				}
			}
		})
	}
}

func TestAWorkerNamesTheLimitThatLeavesNoRoom(t *testing.T) {
	t.Parallel()
	for want, row := range map[string]struct{ jetstream, accounts string }{
		"max_streams":           {"", account("max_streams: 7")},
		"max_file_store":        {"max_file_store: 1M", ""},
		"disk_max_stream_bytes": {"", account("disk_max_stream_bytes: 1M")},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			checkWorkerRefuses(harness.StartServer(t, row.jetstream, row.accounts), want)
		})
	}
}

func TestAWriterThatCannotReadItsInboxIsNotReady(t *testing.T) {
	t.Parallel()
	c := harness.StartServer(t, "", "")
	address := harness.ReserveAddress(t)
	inbox, err := c.JS.CreateStream(c.Context(), jetstream.StreamConfig{
		Name: pool.StreamName(bus.Submissions), Subjects: []string{pool.Submit("*")}, MaxConsumers: 1,
	})
	expect.NoError(t, err)
	_, err = inbox.CreateConsumer(c.Context(), jetstream.ConsumerConfig{Durable: "other"})
	expect.NoError(t, err)
	c.AddWorker("--http", address)
	awaitReadiness(c, address, "503", "max_consumers")
	expect.NoError(t, inbox.DeleteConsumer(c.Context(), "other"))
	awaitReadiness(c, address, "200 ok")
	_, err = c.Client.Submit(c.Context(), api.Document{Tasks: []api.Task{c.QuickTask("decided")}})
	expect.NoError(t, err)
}

func TestAHostJoinsThroughALeafNode(t *testing.T) {
	t.Parallel()
	hub := harness.ReserveAddress(t)
	leaf := harness.ReserveAddress(t)
	c := harness.StartServer(t, "", fmt.Sprintf("leafnodes {listen: %q}", hub))
	c.LaunchServer("leaf", fmt.Sprintf("listen: %q\nleafnodes {remotes: [{url: %q}]}", leaf, "nats://"+hub))
	c.AddWorker()
	c.AwaitHost(c.AddAgent("--server", leaf), api.HostUp)
	if r := c.Billet("run", "--server", leaf, "--", "echo", "through the leaf"); r.Code != 0 || r.Stdout != "through the leaf\n" {
		t.Errorf("billet run gave %+v", r)
	}
	// A replica leads only while its host's heartbeats are acknowledged.
	c.Deploy(api.Service{Name: "kv", Roles: []api.Role{{Name: "leader", Count: 1}}, Command: []string{"sleep", "600"}})
	expect.Eventually(t, func() error {
		for _, e := range c.Events() {
			if e.Kind == api.EventRoleTaken && e.Role == "leader" {
				return nil
			}
		}
		return fmt.Errorf("no replica has taken the lead")
	})
	checkWorkerRefuses(c, "leaf node", "--server", leaf)
}

// NATS checks each message against an account's limit, so a store that is all but full takes the small ones.
func TestAProbeNeedsAsMuchRoomAsAnyHeartbeat(t *testing.T) {
	t.Parallel()
	var labels []string
	for i := range 40 {
		labels = append(labels, "--label", fmt.Sprintf("label%d=%060d", i, i))
	}
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, AgentFlags: labels})
	bucket, err := c.JS.Stream(c.Context(), "KV_billet_default_heartbeats")
	expect.NoError(t, err)
	size := func(key string) int {
		msg, err := bucket.GetLastMsgForSubject(c.Context(), "$KV.billet_default_heartbeats."+key)
		expect.NoError(t, err)
		return len(msg.Subject) + len(msg.Data)
	}
	expect.Eventually(t, func() error {
		probe := size("probe.*")
		beat := size("host.*")
		return expect.That(probe > beat, "a probe has %d bytes, and a heartbeat %d", probe, beat)
	})
}

// Heartbeats are refused too, since a cluster keeps them on disk.
func TestAClusterAtItsAccountsLimitLosesNoHost(t *testing.T) {
	t.Parallel()
	c := harness.StartReplicated(t, harness.Config{ServerConfig: account("max_file: 96M")})
	w := c.AddWorker("--host-timeout", "5s")
	c.AwaitStreamReplicas(3)
	host := c.AddAgent()
	c.AwaitHost(host, api.HostUp)
	c.StartTask(c.HeldTask("through"))
	_, err := c.JS.CreateStream(c.Context(), jetstream.StreamConfig{Name: "tenant", Subjects: []string{"tenant"}, Replicas: 3})
	expect.NoError(t, err)
	fill := func() {
		for size := 512 << 10; size >= 16; {
			_, err := c.JS.Publish(c.Context(), "tenant", make([]byte, size))
			if transport.StoreFull(err) {
				size /= 2
			} else {
				expect.NoError(t, err)
			}
		}
	}
	fill()
	// The tenant takes whatever room the writer makes, for more heartbeats than a host may miss.
	beats, err := c.NC.SubscribeSync(pool.Heartbeat(host))
	expect.NoError(t, err)
	for range 12 {
		_, err := beats.NextMsgWithContext(c.Context())
		expect.NoError(t, err)
		fill()
	}
	expect.NoError(t, c.JS.DeleteStream(c.Context(), "tenant"))
	expect.Eventually(t, func() error {
		_, err := c.Client.Submit(c.Context(), api.Document{Tasks: []api.Task{c.QuickTask("after")}})
		return err
	})
	c.Finish("through", "after")
	c.CheckRanOnce("through", "after")
	if len(w.LogLines("host is lost")) > 0 {
		t.Error("a host was declared lost")
	}
}
