package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
)

const (
	annsEnv    = "only-in-the-environment"
	annsOutput = "only-in-the-output"
	// forged is in every payload that a confined user makes up.
	forged = "forged-payload"
	// getOwnHeartbeat is the direct get of a host's own heartbeat.
	getOwnHeartbeat = "$JS.API.DIRECT.GET.KV_billet_default_heartbeats.$KV.billet_default_heartbeats.host.h2"
)

// guarded are subjects that neither bob nor h2 may reach, directly or by a reply.
var guarded = []string{
	"billet.default.ledger", pool.Event("succeeded", "h1"), pool.Activity("default"), "$KV.billet_default_lease.writer",
	pool.Report("h1"), pool.Heartbeat("h1"), pool.Orders("h1"), pool.Output("h1"), pool.Chunk("h1", "x"),
	pool.Submit("ann"), pool.Control("ann"), pool.Control("admin"), pool.Query("ann", "output"), "_INBOX.client.ann.x",
}

func TestPermissions(t *testing.T) {
	t.Parallel()
	for name, embedded := range map[string]bool{"nats-server": false, "three embedded servers": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pt := startPermissionTest(t, embedded)
			for _, attempt := range []struct {
				name string
				try  func(*permissionTest, *testing.T)
			}{
				{"publish or subscribe as another", (*permissionTest).actAsAnother},
				{"aim a reply", (*permissionTest).aimReplies},
				{"get a key with the reply aimed at the ledger", (*permissionTest).getDirectly},
				{"send headers", (*permissionTest).sendHeaders},
				{"take a message id first", (*permissionTest).takeMessageID},
				{"speak for another host on one's own subjects", (*permissionTest).speakForAnother},
				{"name another owner", (*permissionTest).nameAnotherOwner},
				{"cancel, configure and drain", (*permissionTest).operate},
				{"read output and environment", (*permissionTest).readSecrets},
			} {
				t.Run(attempt.name, func(t *testing.T) {
					before := pt.state(t)
					attempt.try(pt, t)
					pt.settle(t)
					if diff := cmp.Diff(before, pt.state(t)); diff != "" {
						t.Errorf("the pool has changed:\n%s", diff)
					}
					pt.mu.Lock()
					defer pt.mu.Unlock()
					if leaks := pt.leaks; leaks != nil {
						pt.leaks = nil
						t.Errorf("these got through:\n%s", strings.Join(leaks, "\n"))
					}
				})
			}
			pt.checkServiceIsProtected(t)
			pt.checkPoolWorks(t)
		})
	}
}

// own lists each confined user's own subjects.
func (pt *permissionTest) own() map[string]*nats.Conn {
	return map[string]*nats.Conn{
		pool.Submit("bob"): pt.bob, pool.Control("bob"): pt.bob, pool.Query("bob", "ping"): pt.bob,
		pool.Query("reader", "ping"): pt.reader,
		pool.Heartbeat("h2"):         pt.h2, pool.Report("h2"): pt.h2, pool.Chunk("h2", "x"): pt.h2,
	}
}

func checkDenied(t *testing.T, nc *nats.Conn, verb, subject string) {
	t.Helper()
	expect.NoError(t, nc.Flush())
	err := nc.LastError()
	if !errors.Is(err, nats.ErrPermissionViolation) || !strings.Contains(err.Error(), fmt.Sprintf("%s to %q", verb, subject)) {
		t.Errorf("%s to %s was not denied; the last error is %v", verb, subject, err)
	}
}

func (pt *permissionTest) actAsAnother(t *testing.T) {
	order := codec.MustMarshal(protocol.Order{Version: protocol.Version, Host: "h1", Stop: []string{pt.attempt}})
	unwritable := append([]string{
		"$JS.API.STREAM.DELETE.billet_default_ledger", "$SYS.REQ.CLAIMS.UPDATE", "$O.any.M.x", "_INBOX.worker.w.x",
	}, guarded...)
	unreadable := []string{
		"billet.default.ledger", pool.Orders("h1"), pool.Output("h1"), pool.Chunk("h1", "*"),
		pool.Submit("ann"), pool.Query("ann", "*"),
	}
	for _, nc := range []*nats.Conn{pt.bob, pt.h2, pt.reader} {
		for _, subject := range unwritable {
			expect.NoError(t, errors.Join(nc.Publish(subject, []byte(forged)), nc.Publish(subject, order)))
			checkDenied(t, nc, "Publish", subject)
		}
		for _, subject := range unreadable {
			_, err := nc.SubscribeSync(subject)
			expect.NoError(t, err)
			checkDenied(t, nc, "Subscription", subject)
		}
	}
	for _, subject := range []string{pool.Submit("reader"), pool.Control("reader")} {
		expect.NoError(t, pt.reader.Publish(subject, []byte(forged)))
		checkDenied(t, pt.reader, "Publish", subject)
	}
	expect.NoError(t, pt.h2.Publish(pool.Submit("h2"), []byte(forged)))
	checkDenied(t, pt.h2, "Publish", pool.Submit("h2"))
}

func (pt *permissionTest) aimReplies(t *testing.T) {
	for subject, nc := range pt.own() {
		for _, target := range guarded {
			expect.NoError(t, nc.PublishRequest(subject, target, []byte(forged)))
		}
	}
	// From inside the pool's account the trick works, which shows that the watcher would see it.
	expect.NoError(t, pt.NC.PublishRequest(pool.Heartbeat("h2"), pool.Report("h2"), []byte(forged)))
	expect.Eventually(t, func() error {
		pt.mu.Lock()
		defer pt.mu.Unlock()
		return expect.That(pt.echoes > 0, "the watcher has not seen the acknowledgement that a worker aimed at h2's reports")
	})
}

func (pt *permissionTest) getDirectly(t *testing.T) {
	pt.store(t, pt.h2, pool.Heartbeat("h2"), nil, []byte(forged))
	expect.NoError(t, pt.h2.PublishRequest(getOwnHeartbeat, "billet.default.ledger", nil))
	checkDenied(t, pt.h2, "Publish", getOwnHeartbeat)
}

func (pt *permissionTest) sendHeaders(t *testing.T) {
	refused := []nats.Header{
		{"Nats-Rollup": {"all"}},
		{"Nats-Rollup": {"sub"}},
		{"Nats-TTL": {"1s"}},
		{"Nats-Incr": {"+1"}},
		{"Nats-Batch-Id": {"b"}, "Nats-Batch-Sequence": {"1"}, "Nats-Batch-Commit": {"1"}},
		{"Nats-Schedule": {"@at 2020-01-01T00:00:00Z"}, "Nats-Schedule-Target": {pool.Submit("ann")}},
		{"Nats-Expected-Stream": {"billet_default_ledger"}},
		{"Nats-Expected-Last-Sequence": {"999999"}},
		{"Nats-Expected-Last-Subject-Sequence": {"999999"}, "Nats-Expected-Last-Subject-Sequence-Subject": {pool.Heartbeat("h1")}},
	}
	harmless := []nats.Header{
		{"KV-Operation": {"PURGE"}},
		{"KV-Operation": {"DEL"}},
		{"Nats-Subject": {pool.Control("admin")}, "Nats-Sequence": {"1"}, "Nats-Stream": {"billet_default_ledger"}},
		{"Nats-Request-Info": {`{"acc":"billet","reply":"billet.default.ledger"}`}},
		// A client library takes an empty message with a status for one from the server.
		{"Status": {"409"}, "Description": {"Consumer Deleted"}},
		{"Status": {"404"}},
		{"Status": {"100"}, "Nats-Consumer-Stalled": {"billet.default.ledger"}},
		{"Status": {"503"}},
	}
	for subject, nc := range map[string]*nats.Conn{
		pool.Submit("bob"):   pt.bob,
		pool.Control("bob"):  pt.bob,
		pool.Heartbeat("h2"): pt.h2,
		pool.Report("h2"):    pt.h2,
	} {
		for _, header := range refused {
			reply, err := nc.RequestMsg(&nats.Msg{Subject: subject, Header: header}, expect.Timeout)
			expect.NoError(t, err)
			if seq, err := transport.Acknowledgement(reply); err == nil {
				t.Errorf("%v on %s was stored at %d", header, subject, seq)
			}
		}
		for _, header := range harmless {
			pt.store(t, nc, subject, header, nil)
		}
	}
	for subject, nc := range pt.own() {
		for _, target := range guarded {
			for _, trace := range [][]string{{target}, {subject, target}, {"", target}} {
				expect.NoError(t, nc.PublishMsg(&nats.Msg{Subject: subject, Header: nats.Header{"Nats-Trace-Dest": trace}}))
			}
		}
	}
}

// takeMessageID claims the ids that one would guess for ann's next task, which
// checkPoolWorks submits. The watcher checks that ann and h1 use no id so short.
func (pt *permissionTest) takeMessageID(t *testing.T) {
	for _, id := range []string{"next", "ann", "ann-next", "ann.next", "h1", pt.attempt, "1", "2"} {
		header := nats.Header{nats.MsgIdHdr: {id}}
		pt.store(t, pt.bob, pool.Submit("bob"), header, nil)
		pt.store(t, pt.bob, pool.Control("bob"), header, nil)
		pt.store(t, pt.h2, pool.Heartbeat("h2"), header, nil)
	}
}

func (pt *permissionTest) speakForAnother(t *testing.T) {
	pt.store(t, pt.h2, pool.Heartbeat("h2"), nil, codec.MustMarshal(protocol.Heartbeat{
		Version: protocol.Version, Instance: "other", Resync: true, Leaving: true, Host: api.Host{ID: "h1", Zone: "elsewhere"},
	}))
	ended := codec.MustMarshal(protocol.Reports{
		Version: protocol.Version,
		Reports: []protocol.Report{{Key: pt.attempt, Started: true, Outcome: protocol.Exited, ExitCode: new(0)}},
	})
	pt.store(t, pt.h2, pool.Report("h2"), nil, ended)
	pt.store(t, pt.bob, pool.Control("bob"), nil, ended)
	pt.store(t, pt.h2, pool.Report("h2"), nil, codec.MustMarshal(protocol.ControlRequest{
		Version: protocol.Version,
		Cancel:  []string{"victim"},
	}))

	c := pt.For(t)
	c.CheckRefuses("for the host h2, and not for h1", "runtime-agent", append(c.AgentArgs("h2", "impostor"), "--id", "h1")...)
	// Given as a plain option, the credentials get as far as the server.
	err := client.Join(c.Context(), client.JoinConfig{
		Server: c.LastServer, Access: bus.Access{CA: c.Path("secure/ca.pem"), Alone: true},
		Options: []nats.Option{nats.UserCredentials(c.Creds("hosts/h2"))}, Host: api.Host{ID: "h1", Serves: []string{"db"}},
	}, struct{ client.Handler }{})
	if !errors.Is(err, nats.ErrPermissionViolation) {
		t.Errorf("joining as h1 with h2's credentials gave %v", err)
	}
}

func (pt *permissionTest) nameAnotherOwner(t *testing.T) {
	for _, doc := range []string{
		`{"owner": "ann", "tasks": [{"command": ["true"]}]}`,
		`{"tasks": [{"owner": "ann", "command": ["true"]}]}`,
		`{"tasks": [{"id": "victim", "command": ["true"]}]}`,
	} {
		pt.store(t, pt.bob, pool.Submit("bob"), nil, []byte(doc))
	}
	c := pt.For(t)
	c.CheckRefuses("for the submitter bob, and not for ann",
		"billet", "--creds", c.Creds("clients/bob"), "--client", "ann", "cancel", "victim")
}

func (pt *permissionTest) operate(t *testing.T) {
	c := pt.For(t)
	for _, name := range []string{"bob", "reader"} {
		user := c.ClientOf(name)
		ctx := c.Context()
		for what, err := range map[string]error{
			"cancel": user.Cancel(ctx, "victim"), "cancel the context": user.CancelContext(ctx, "anns"),
			"configure": user.ApplySettings(ctx, api.Settings{Administrators: []string{name}}),
			"drain":     user.Drain(ctx, "h1", client.DrainOptions{}), "rebalance": user.Rebalance(ctx),
		} {
			if _, rejected := errors.AsType[*client.RejectedError](err); !rejected && !errors.Is(err, nats.ErrPermissionViolation) {
				t.Errorf("%s tried to %s, and got %v", name, what, err)
			}
		}
	}
}

func (pt *permissionTest) readSecrets(t *testing.T) {
	c := pt.For(t)
	overheard, err := pt.bob.SubscribeSync("_INBOX.client.ann.>")
	expect.NoError(t, errors.Join(err, pt.bob.Flush()))
	for name, may := range map[string]bool{"ann": true, "admin": true, "bob": false, "reader": false} {
		var out strings.Builder
		_, err := c.ClientOf(name).Output(c.Context(), "victim", &out, io.Discard, client.OutputOptions{})
		if got := strings.Contains(out.String(), annsOutput); got != may || (err == nil) != may {
			t.Errorf("%s asked for ann's output, and got %q and %v", name, out.String(), err)
		}
	}
	if heard, _, _ := overheard.Pending(); heard > 0 {
		t.Errorf("bob heard %d of the answers to ann", heard)
	}
	var all []byte
	query := codec.MustMarshal(map[string]any{"v": protocol.Version, "task": "victim", "context": "anns", "host": "h1", "from": 1})
	operations := []protocol.Operation{
		protocol.OpStatus, protocol.OpTasks, protocol.OpHosts, protocol.OpWhy, protocol.OpContext,
		protocol.OpDrain, protocol.OpQueues, protocol.OpOutput, protocol.OpEvents, protocol.OpActivity,
	}
	for _, op := range operations {
		reply, err := pt.bob.Request(pool.Query("bob", op.Name()), query, expect.Timeout)
		expect.NoError(t, err)
		all = append(all, reply.Data...)
	}
	if !bytes.Contains(all, []byte("victim")) || bytes.Contains(all, []byte(annsEnv)) || bytes.Contains(all, []byte(annsOutput)) {
		t.Errorf("the answers to bob should name the task, and have neither its environment nor its output:\n%q", all)
	}
}

// checkServiceIsProtected makes the same attempts on a service of ann's as were made on her task.
func (pt *permissionTest) checkServiceIsProtected(t *testing.T) {
	replica := pt.ScriptTask("db", "echo $OUTPUT; hold")
	service := api.Service{Name: "db", Command: replica.Command, Env: map[string]string{"SECRET": annsEnv, "OUTPUT": annsOutput}}
	bob := pt.ClientOf("bob")
	ctx := pt.Context()
	_, err := pt.Client.Submit(ctx, api.Document{Services: []api.Service{service}})
	expect.NoError(t, err)
	var id string
	expect.Eventually(t, func() error {
		var out strings.Builder
		for r, err := range pt.Client.Replicas(ctx, "db") {
			id = r.ID
			err = errors.Join(err, pt.Client.ReplicaOutput(ctx, id, &out, io.Discard, false))
			return errors.Join(err, expect.That(strings.Contains(out.String(), annsOutput), "ann has read %q", out.String()))
		}
		return errors.New("the service has no replica")
	})
	service.Command = []string{"true"}
	_, replaced := bob.Submit(ctx, api.Document{Services: []api.Service{service}})
	for what, err := range map[string]error{
		"replace": replaced, "delete": bob.Delete(ctx, "db"), "read": bob.ReplicaOutput(ctx, id, io.Discard, io.Discard, false),
	} {
		if err == nil || !strings.Contains(err.Error(), "administrator") {
			t.Errorf("bob tried to %s ann's service, and got %v", what, err)
		}
	}
	operations := []protocol.Operation{
		protocol.OpServices, protocol.OpReplicas, protocol.OpWhy, protocol.OpRebalance, protocol.OpEvents, protocol.OpActivity,
	}
	for _, op := range operations {
		query := codec.MustMarshal(map[string]any{"v": protocol.Version, "service": "db", "from": 1})
		reply, err := pt.bob.Request(pool.Query("bob", op.Name()), query, expect.Timeout)
		expect.NoError(t, err)
		if bytes.Contains(reply.Data, []byte(annsEnv)) {
			t.Errorf("the answer to bob's %s query has the service's environment", op)
		}
	}
	expect.NoError(t, pt.Client.Delete(ctx, "db"))
}

// checkPoolWorks shows that the pool has come through, and that each role can do its own work.
func (pt *permissionTest) checkPoolWorks(t *testing.T) {
	feed, err := pt.reader.SubscribeSync("billet.default.events.succeeded.>")
	expect.NoError(t, errors.Join(err, pt.reader.Flush()))
	pt.Submit(pt.QuickTask("next"))
	pt.Finish("next", "victim")
	pt.CheckRanOnce("next", "victim")
	_, err = feed.NextMsg(expect.Timeout)
	expect.NoError(t, err)
	if r := pt.MustRun("billet", "--creds", pt.Creds("clients/bob"), "run", "--", "echo", "over TLS"); r.Stdout != "over TLS\n" {
		t.Errorf("billet run gave %+v", r)
	}
	pt.StartTask(pt.HeldTask("unwanted"))
	admin := pt.ClientOf("admin")
	expect.NoError(t, errors.Join(admin.Cancel(pt.Context(), "unwanted"), admin.Drain(pt.Context(), "h1", client.DrainOptions{})))
	pt.AwaitState("unwanted", api.Cancelled)
	if writes := len(pt.Writer().LogLines("writing")); writes != 1 {
		t.Errorf("the writer has had to start %d times", writes)
	}
}
