package tests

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
)

const (
	annsEnv    = "only-in-the-environment"
	annsOutput = "only-in-the-output"
	// forged is in every payload that a confined user makes up.
	forged = "forged-payload"
	// lastBeat is the direct get of a host's own heartbeat.
	lastBeat = "$JS.API.DIRECT.GET.KV_billet_default_heartbeats.$KV.billet_default_heartbeats.host.h2"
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
			tr := startTrial(t, embedded)
			for _, attempt := range []struct {
				name string
				try  func(*trial, *testing.T)
			}{
				{"publish or subscribe as another", (*trial).actAsAnother},
				{"aim a reply", (*trial).aimReplies},
				{"get a key with the reply aimed at the ledger", (*trial).getDirectly},
				{"send headers", (*trial).sendHeaders},
				{"take a message id first", (*trial).takeMessageID},
				{"speak for another host on one's own subjects", (*trial).speakForAnother},
				{"name another owner", (*trial).nameAnotherOwner},
				{"cancel, configure and drain", (*trial).operate},
				{"read output and environment", (*trial).pry},
			} {
				t.Run(attempt.name, func(t *testing.T) {
					before := tr.state(t)
					attempt.try(tr, t)
					tr.settle(t)
					if diff := cmp.Diff(before, tr.state(t)); diff != "" {
						t.Errorf("the pool has changed:\n%s", diff)
					}
					tr.mu.Lock()
					defer tr.mu.Unlock()
					if strays := tr.strays; strays != nil {
						tr.strays = nil
						t.Errorf("these got through:\n%s", strings.Join(strays, "\n"))
					}
				})
			}
			tr.keepsAService(t)
			tr.goesOn(t)
		})
	}
}

// own lists each confined user's own subjects.
func (tr *trial) own() map[string]*nats.Conn {
	return map[string]*nats.Conn{
		pool.Submit("bob"): tr.bob, pool.Control("bob"): tr.bob, pool.Query("bob", "ping"): tr.bob, pool.Query("reader", "ping"): tr.reader,
		pool.Heartbeat("h2"): tr.h2, pool.Report("h2"): tr.h2, pool.Chunk("h2", "x"): tr.h2,
	}
}

func denied(t *testing.T, nc *nats.Conn, verb, subject string) {
	t.Helper()
	must(t, nc.Flush())
	if err := nc.LastError(); !errors.Is(err, nats.ErrPermissionViolation) || !strings.Contains(err.Error(), fmt.Sprintf("%s to %q", verb, subject)) {
		t.Errorf("%s to %s was not denied; the last error is %v", verb, subject, err)
	}
}

func (tr *trial) actAsAnother(t *testing.T) {
	order := codec.MustMarshal(protocol.Order{Version: protocol.Version, Host: "h1", Stop: []string{tr.attempt}})
	for _, nc := range []*nats.Conn{tr.bob, tr.h2, tr.reader} {
		for _, subject := range append([]string{"$JS.API.STREAM.DELETE.billet_default_ledger", "$SYS.REQ.CLAIMS.UPDATE", "$O.any.M.x", "_INBOX.worker.w.x"}, guarded...) {
			must(t, errors.Join(nc.Publish(subject, []byte(forged)), nc.Publish(subject, order)))
			denied(t, nc, "Publish", subject)
		}
		for _, subject := range []string{"billet.default.ledger", pool.Orders("h1"), pool.Output("h1"), pool.Chunk("h1", "*"), pool.Submit("ann"), pool.Query("ann", "*")} {
			_, err := nc.SubscribeSync(subject)
			must(t, err)
			denied(t, nc, "Subscription", subject)
		}
	}
	for _, subject := range []string{pool.Submit("reader"), pool.Control("reader")} {
		must(t, tr.reader.Publish(subject, []byte(forged)))
		denied(t, tr.reader, "Publish", subject)
	}
	must(t, tr.h2.Publish(pool.Submit("h2"), []byte(forged)))
	denied(t, tr.h2, "Publish", pool.Submit("h2"))
}

func (tr *trial) aimReplies(t *testing.T) {
	for subject, nc := range tr.own() {
		for _, target := range guarded {
			must(t, nc.PublishRequest(subject, target, []byte(forged)))
		}
	}
	// From inside the pool's account the trick works, which shows that the watcher would see it.
	must(t, tr.nc.PublishRequest(pool.Heartbeat("h2"), pool.Report("h2"), []byte(forged)))
	eventually(t, func() error {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		return unless(tr.echoes > 0, "the watcher has not seen the acknowledgement that a worker aimed at h2's reports")
	})
}

func (tr *trial) getDirectly(t *testing.T) {
	tr.store(t, tr.h2, pool.Heartbeat("h2"), nil, []byte(forged))
	must(t, tr.h2.PublishRequest(lastBeat, "billet.default.ledger", nil))
	denied(t, tr.h2, "Publish", lastBeat)
}

func (tr *trial) sendHeaders(t *testing.T) {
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
		// A client library takes an empty message with a status for the server's own word.
		{"Status": {"409"}, "Description": {"Consumer Deleted"}},
		{"Status": {"404"}},
		{"Status": {"100"}, "Nats-Consumer-Stalled": {"billet.default.ledger"}},
		{"Status": {"503"}},
	}
	for subject, nc := range map[string]*nats.Conn{pool.Submit("bob"): tr.bob, pool.Control("bob"): tr.bob, pool.Heartbeat("h2"): tr.h2, pool.Report("h2"): tr.h2} {
		for _, header := range refused {
			reply, err := nc.RequestMsg(&nats.Msg{Subject: subject, Header: header}, patience)
			must(t, err)
			if seq, err := transport.Acknowledgement(reply); err == nil {
				t.Errorf("%v on %s was stored at %d", header, subject, seq)
			}
		}
		for _, header := range harmless {
			tr.store(t, nc, subject, header, nil)
		}
	}
	for subject, nc := range tr.own() {
		for _, target := range guarded {
			for _, trace := range [][]string{{target}, {subject, target}, {"", target}} {
				must(t, nc.PublishMsg(&nats.Msg{Subject: subject, Header: nats.Header{"Nats-Trace-Dest": trace}}))
			}
		}
	}
}

// takeMessageID claims the ids that one would guess for ann's next task, which
// goesOn submits. The watcher sees to it that ann and h1 use none such.
func (tr *trial) takeMessageID(t *testing.T) {
	for _, id := range []string{"next", "ann", "ann-next", "ann.next", "h1", tr.attempt, "1", "2"} {
		header := nats.Header{nats.MsgIdHdr: {id}}
		tr.store(t, tr.bob, pool.Submit("bob"), header, nil)
		tr.store(t, tr.bob, pool.Control("bob"), header, nil)
		tr.store(t, tr.h2, pool.Heartbeat("h2"), header, nil)
	}
}

func (tr *trial) speakForAnother(t *testing.T) {
	tr.store(t, tr.h2, pool.Heartbeat("h2"), nil, codec.MustMarshal(protocol.Heartbeat{
		Version: protocol.Version, Instance: "other", Resync: true, Leaving: true, Host: api.Host{ID: "h1", Zone: "elsewhere"},
	}))
	ended := codec.MustMarshal(protocol.Reports{Version: protocol.Version, Reports: []protocol.Report{{Key: tr.attempt, Started: true, Outcome: protocol.Exited, ExitCode: new(0)}}})
	tr.store(t, tr.h2, pool.Report("h2"), nil, ended)
	tr.store(t, tr.bob, pool.Control("bob"), nil, ended)
	tr.store(t, tr.h2, pool.Report("h2"), nil, codec.MustMarshal(protocol.Request{Version: protocol.Version, Cancel: []string{"victim"}}))

	c := tr.in(t)
	c.refuses("for the host h2, and not for h1", "runtime-agent", append(c.agentArgs("h2", "impostor"), "--id", "h1")...)
	// Given as a plain option, the credentials get as far as the server.
	err := client.Join(c.context(), client.JoinConfig{
		Server: c.far, Access: bus.Access{CA: c.path("secure/ca.pem"), Alone: true},
		Options: []nats.Option{nats.UserCredentials(c.creds("hosts/h2"))}, Host: api.Host{ID: "h1", Serves: []string{"db"}},
	}, struct{ client.Handler }{})
	if !errors.Is(err, nats.ErrPermissionViolation) {
		t.Errorf("joining as h1 with h2's credentials gave %v", err)
	}
}

func (tr *trial) nameAnotherOwner(t *testing.T) {
	for _, doc := range []string{
		`{"owner": "ann", "tasks": [{"command": ["true"]}]}`,
		`{"tasks": [{"owner": "ann", "command": ["true"]}]}`,
		`{"tasks": [{"id": "victim", "command": ["true"]}]}`,
	} {
		tr.store(t, tr.bob, pool.Submit("bob"), nil, []byte(doc))
	}
	c := tr.in(t)
	c.refuses("for the submitter bob, and not for ann", "billet", "--creds", c.creds("clients/bob"), "--client", "ann", "cancel", "victim")
}

func (tr *trial) operate(t *testing.T) {
	c := tr.in(t)
	for _, name := range []string{"bob", "reader"} {
		user, ctx := c.as(name), c.context()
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

func (tr *trial) pry(t *testing.T) {
	c := tr.in(t)
	overheard, err := tr.bob.SubscribeSync("_INBOX.client.ann.>")
	must(t, errors.Join(err, tr.bob.Flush()))
	for name, may := range map[string]bool{"ann": true, "admin": true, "bob": false, "reader": false} {
		var out strings.Builder
		_, err := c.as(name).Output(c.context(), "victim", &out, io.Discard, client.OutputOptions{})
		if got := strings.Contains(out.String(), annsOutput); got != may || (err == nil) != may {
			t.Errorf("%s asked for ann's output, and got %q and %v", name, out.String(), err)
		}
	}
	if heard, _, _ := overheard.Pending(); heard > 0 {
		t.Errorf("bob heard %d of the answers to ann", heard)
	}
	var all []byte
	query := codec.MustMarshal(map[string]any{"v": protocol.Version, "task": "victim", "context": "anns", "host": "h1", "from": 1})
	for _, op := range []protocol.Operation{protocol.OpStatus, protocol.OpTasks, protocol.OpHosts, protocol.OpWhy, protocol.OpContext, protocol.OpDrain, protocol.OpQueues, protocol.OpOutput, protocol.OpEvents, protocol.OpActivity} {
		reply, err := tr.bob.Request(pool.Query("bob", op.Name()), query, patience)
		must(t, err)
		all = append(all, reply.Data...)
	}
	if !bytes.Contains(all, []byte("victim")) || bytes.Contains(all, []byte(annsEnv)) || bytes.Contains(all, []byte(annsOutput)) {
		t.Errorf("the answers to bob should name the task, and have neither its environment nor its output:\n%q", all)
	}
}

// keepsAService makes the same attempts on a service of ann's as were made on her task.
func (tr *trial) keepsAService(t *testing.T) {
	replica := tr.script("db", "echo $OUTPUT; hold")
	service := api.Service{Name: "db", Command: replica.Command, Env: map[string]string{"SECRET": annsEnv, "OUTPUT": annsOutput}}
	bob, ctx := tr.as("bob"), tr.context()
	_, err := tr.client.Submit(ctx, api.Document{Services: []api.Service{service}})
	must(t, err)
	var id string
	eventually(t, func() error {
		var out strings.Builder
		for r, err := range tr.client.Replicas(ctx, "db") {
			id = r.ID
			err = errors.Join(err, tr.client.ReplicaOutput(ctx, id, &out, io.Discard, false))
			return errors.Join(err, unless(strings.Contains(out.String(), annsOutput), "ann has read %q", out.String()))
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
	for _, op := range []protocol.Operation{protocol.OpServices, protocol.OpReplicas, protocol.OpWhy, protocol.OpRebalance, protocol.OpEvents, protocol.OpActivity} {
		reply, err := tr.bob.Request(pool.Query("bob", op.Name()), codec.MustMarshal(map[string]any{"v": protocol.Version, "service": "db", "from": 1}), patience)
		if must(t, err); bytes.Contains(reply.Data, []byte(annsEnv)) {
			t.Errorf("the answer to bob's %s query has the service's environment", op)
		}
	}
	must(t, tr.client.Delete(ctx, "db"))
}

// goesOn shows that the pool has come through, and that each role can do its own work.
func (tr *trial) goesOn(t *testing.T) {
	feed, err := tr.reader.SubscribeSync("billet.default.events.succeeded.>")
	must(t, errors.Join(err, tr.reader.Flush()))
	tr.submit(tr.quick("next"))
	tr.finish("next", "victim")
	tr.checkRanOnce("next", "victim")
	_, err = feed.NextMsg(patience)
	must(t, err)
	if r := tr.succeed("billet", "--creds", tr.creds("clients/bob"), "run", "--", "echo", "over TLS"); r.stdout != "over TLS\n" {
		t.Errorf("billet run gave %+v", r)
	}
	tr.run(tr.held("unwanted"))
	admin := tr.as("admin")
	must(t, errors.Join(admin.Cancel(tr.context(), "unwanted"), admin.Drain(tr.context(), "h1", client.DrainOptions{})))
	tr.await("unwanted", api.Cancelled)
	if writes := len(tr.writer().logged("writing")); writes != 1 {
		t.Errorf("the writer has had to start %d times", writes)
	}
}
