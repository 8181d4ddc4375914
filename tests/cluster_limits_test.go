package tests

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
)

// account is a server's configuration for one account with the given JetStream limits.
func account(limits string) string {
	return fmt.Sprintf("accounts {POOL {jetstream {%s}, users: [{user: u, password: p}]}}\nno_auth_user: u", limits)
}

// awaitReadiness waits until /readyz gives a status and a body that begin with the first phrase and have the others.
func awaitReadiness(c *cluster, address, start string, phrases ...string) {
	c.t.Helper()
	eventually(c.t, func() error {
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
		return unless(matches, "/readyz says %q", got)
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
			c, address := startServer(t, row.jetstream, row.accounts), reserveAddress(t)
			// A snapshot's turn comes only once the writer has set the streams' limits.
			first := c.addWorker("--snapshot-every", "1s")
			c.writer()
			var ids []string
			for i := range 8 {
				ids = append(ids, fmt.Sprint("t", i))
				c.submit(c.quick(ids[i]))
			}
			eventually(t, func() error {
				snapshots, err := c.js.Stream(c.context(), pool.StreamName(bus.Snapshots))
				if err == nil {
					_, err = snapshots.GetLastMsgForSubject(c.context(), "$O.*.M.*")
				}
				return unless(err == nil, "there is no snapshot (%v)", err)
			})
			first.stop()
			second := c.addWorker("--http", address)
			c.awaitHost(c.addAgent(), api.HostUp)
			c.checkRanOnce(ids...)
			awaitReadiness(c, address, "200 ok")
			for _, w := range []*process{first, second} {
				for _, line := range w.mentions(`"error"`) {
					if line.Level == "warn" || line.Level == "error" {
						t.Errorf("%s logged: %s", w.name, line.Message)
					}
				}
			}

			file := c.path("pool.backup")
			for _, step := range [][]string{{"backup", file}, {"restore", "--pool", "copy", file}} {
				if r := c.billet(step[0], step[1:]...); r.code != 0 {
					t.Errorf("billet %s: %s", step[0], r.stderr)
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
			checkRefuses(startServer(t, row.jetstream, row.accounts), want)
		})
	}
}

func TestAWriterThatCannotReadItsInboxIsNotReady(t *testing.T) {
	t.Parallel()
	c, address := startServer(t, "", ""), reserveAddress(t)
	inbox, err := c.js.CreateStream(c.context(), jetstream.StreamConfig{
		Name: pool.StreamName(bus.Submissions), Subjects: []string{pool.Submit("*")}, MaxConsumers: 1,
	})
	must(t, err)
	_, err = inbox.CreateConsumer(c.context(), jetstream.ConsumerConfig{Durable: "other"})
	must(t, err)
	c.addWorker("--http", address)
	awaitReadiness(c, address, "503", "max_consumers")
	must(t, inbox.DeleteConsumer(c.context(), "other"))
	awaitReadiness(c, address, "200 ok")
	c.submit(c.quick("decided"))
}

func TestAHostJoinsThroughALeafNode(t *testing.T) {
	t.Parallel()
	hub, leaf := reserveAddress(t), reserveAddress(t)
	c := startServer(t, "", fmt.Sprintf("leafnodes {listen: %q}", hub))
	c.launchServer("leaf", fmt.Sprintf("listen: %q\nleafnodes {remotes: [{url: %q}]}", leaf, "nats://"+hub))
	c.addWorker()
	c.awaitHost(c.addAgent("--server", leaf), api.HostUp)
	if r := c.billet("run", "--server", leaf, "--", "echo", "through the leaf"); r.code != 0 || r.stdout != "through the leaf\n" {
		t.Errorf("billet run gave %+v", r)
	}
	// A replica leads only while its host's heartbeats are acknowledged.
	doc, err := api.ReadDocument("kv.yaml", []byte(`services: [{name: kv, roles: [{name: leader, count: 1}], command: [sleep, "600"]}]`), api.ForSubmit)
	must(t, err)
	_, err = c.client.Submit(c.context(), doc)
	must(t, err)
	eventually(t, func() error {
		for _, e := range c.events() {
			if e.Kind == api.EventRoleTaken && e.Role == "leader" {
				return nil
			}
		}
		return fmt.Errorf("no replica has taken the lead")
	})
	checkRefuses(c, "leaf node", "--server", leaf)
}

// NATS checks each message against an account's limit, so a store that is all but full takes the small ones.
func TestAProbeNeedsAsMuchRoomAsAnyHeartbeat(t *testing.T) {
	t.Parallel()
	var labels []string
	for i := range 40 {
		labels = append(labels, "--label", fmt.Sprintf("label%d=%060d", i, i))
	}
	c := startCluster(t, setup{embedded: true, hosts: 1, agentFlags: labels})
	bucket, err := c.js.Stream(c.context(), "KV_billet_default_heartbeats")
	must(t, err)
	size := func(key string) int {
		msg, err := bucket.GetLastMsgForSubject(c.context(), "$KV.billet_default_heartbeats."+key)
		must(t, err)
		return len(msg.Subject) + len(msg.Data)
	}
	eventually(t, func() error {
		probe, beat := size("probe.*"), size("host.*")
		return unless(probe > beat, "a probe has %d bytes, and a heartbeat %d", probe, beat)
	})
}

// Heartbeats are refused too, since a cluster keeps them on disk.
func TestAClusterAtItsAccountsLimitLosesNoHost(t *testing.T) {
	t.Parallel()
	c := newTrio(t, setup{serverConfig: account("max_file: 96M")})
	w := c.addWorker("--host-timeout", "5s")
	c.awaitCopies(3)
	host := c.addAgent()
	c.awaitHost(host, api.HostUp)
	c.run(c.held("through"))
	_, err := c.js.CreateStream(c.context(), jetstream.StreamConfig{Name: "tenant", Subjects: []string{"tenant"}, Replicas: 3})
	must(t, err)
	fill := func() {
		for size := 512 << 10; size >= 16; {
			_, err := c.js.Publish(c.context(), "tenant", make([]byte, size))
			if transport.StoreFull(err) {
				size /= 2
			} else {
				must(t, err)
			}
		}
	}
	fill()
	// The tenant takes whatever room the writer makes, for more heartbeats than a host may miss.
	beats, err := c.nc.SubscribeSync(pool.Heartbeat(host))
	must(t, err)
	for range 12 {
		_, err := beats.NextMsgWithContext(c.context())
		must(t, err)
		fill()
	}
	must(t, c.js.DeleteStream(c.context(), "tenant"))
	eventually(t, func() error {
		_, err := c.client.Submit(c.context(), api.Document{Tasks: []api.Task{c.quick("after")}})
		return err
	})
	c.finish("through", "after")
	c.checkRanOnce("through", "after")
	if len(w.logged("host is lost")) > 0 {
		t.Error("a host was declared lost")
	}
}
