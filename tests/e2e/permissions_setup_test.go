package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// permissionTest is a secured pool in which ann's task "victim" runs on h1.
type permissionTest struct {
	harness.Secured
	bob, h2, reader *nats.Conn
	// attempt is the key of the victim's attempt.
	attempt string

	mu sync.Mutex
	// leaks have come from a confined user to a subject that is not that user's.
	leaks []string
	// echoes counts the acknowledgements that were aimed at h2's reports.
	echoes int
	// events are the subjects of all but the refusals.
	events []string
}

func startPermissionTest(t *testing.T, embedded bool) *permissionTest {
	c := harness.StartSecured(t, embedded)
	pt := &permissionTest{
		Secured: c, bob: c.Dial(c.LastServer, "clients/bob", bus.AsClient("bob")),
		h2: c.Dial(c.LastServer, "hosts/h2", bus.AsHost("h2")), reader: c.Dial(c.LastServer, "clients/reader", bus.AsClient("reader")),
	}
	// One watcher is inside the pool's account, and the others see what h1 and ann do.
	for nc, subjects := range map[*nats.Conn][]string{
		c.NC: {"billet.>", "$KV.>", "_INBOX.client.ann.>"},
		c.Dial(c.URL, "hosts/h1", bus.AsHost("h1")):       {pool.Orders("h1"), pool.Output("h1")},
		c.Dial(c.URL, "clients/ann", bus.AsClient("ann")): {"_INBOX.client.ann.x"},
	} {
		for _, subject := range subjects {
			_, err := nc.Subscribe(subject, pt.watch)
			expect.NoError(t, err)
		}
		expect.NoError(t, nc.Flush())
	}
	victim := c.ScriptTask("victim", "echo $OUTPUT; trap 'mark term' TERM; mark start; hold; mark end")
	victim.Context = "anns"
	victim.Env = map[string]string{"SECRET": annsEnv, "OUTPUT": annsOutput}
	c.Submit(victim)
	c.AwaitMark("start", "victim")
	c.AwaitState("victim", api.Running)
	expect.Eventually(t, func() error {
		pt.mu.Lock()
		defer pt.mu.Unlock()
		return expect.That(pt.attempt != "" && slices.Contains(pt.events, pool.Event("started", "h1")),
			"the watchers have not seen the victim start")
	})
	return pt
}

func (pt *permissionTest) watch(msg *nats.Msg) {
	pt.mu.Lock()
	defer pt.mu.Unlock()
	var order protocol.Order
	if msg.Subject == pool.Orders("h1") && codec.Unmarshal(msg.Data, &order) == nil && len(order.Start) > 0 && pt.attempt == "" {
		pt.attempt = order.Start[0].Key
	}
	kind, sender := naming.Sender(msg.Subject)
	if kind == "events" && sender != string(api.EventRejected) {
		pt.events = append(pt.events, msg.Subject)
	}
	id := msg.Header.Get(nats.MsgIdHdr)
	// An acknowledgement, a trace, or a worker's answer to a forged query.
	isReply := bytes.Contains(msg.Data, []byte(`"stream":`)) ||
		bytes.HasPrefix(msg.Data, []byte(`{"server":`)) ||
		bytes.Contains(msg.Data, []byte(protocol.BadQuery))
	switch {
	case msg.Subject == pool.Report("h2") && isReply:
		pt.echoes++
	case sender == "bob", sender == "h2", sender == "reader", msg.Subject == pool.Heartbeat("h2"):
	case id != "" && len(id) < 22 && (sender == "ann" || sender == "h1" || msg.Subject == pool.Heartbeat("h1")):
		pt.leaks = append(pt.leaks, fmt.Sprintf("%s: the message id %q, which is short enough to guess", msg.Subject, id))
	case isReply, string(msg.Data) == forged:
		pt.leaks = append(pt.leaks, fmt.Sprintf("%s: %.100q", msg.Subject, msg.Data))
	}
}

// state is what no attempt may change.
func (pt *permissionTest) state(t *testing.T) map[string]any {
	t.Helper()
	c := pt.For(t)
	var tasks, hosts []string
	for task, err := range c.Client.Tasks(c.Context(), client.TaskFilter{}) {
		expect.NoError(c.T, err)
		tasks = append(tasks, fmt.Sprint(task.ID, task.Owner, task.State, task.Host))
	}
	for host, err := range c.Client.Hosts(c.Context()) {
		expect.NoError(c.T, err)
		hosts = append(hosts, fmt.Sprint(host.ID, host.State, host.Zone, host.Capacity))
	}
	pt.mu.Lock()
	events := slices.Clone(pt.events)
	pt.mu.Unlock()
	settings, err := c.Client.Settings(c.Context())
	expect.NoError(c.T, err)
	beats, err := c.JS.Stream(c.Context(), "KV_billet_default_heartbeats")
	expect.NoError(c.T, err)
	_, err = beats.GetLastMsgForSubject(c.Context(), pool.Heartbeat("h1"))
	return map[string]any{
		"tasks": tasks, "hosts": hosts, "events": events, "settings": fmt.Sprint(settings),
		"marks": harness.ReadFile(c.T, c.Path(harness.MarksFile)), "h1's heartbeat is kept": err == nil,
	}
}

// settle returns once the worker has decided on all that was sent, and the watcher has seen it.
func (pt *permissionTest) settle(t *testing.T) {
	t.Helper()
	var after protocol.Cursor
	pt.store(t, pt.h2, pool.Heartbeat("h2"), nil, nil)
	pt.store(t, pt.h2, pool.Report("h2"), nil, nil)
	after.Submissions = pt.store(t, pt.bob, pool.Submit("bob"), nil, nil)
	after.Control = pt.store(t, pt.bob, pool.Control("bob"), nil, nil)
	expect.Eventually(t, func() error {
		var answer protocol.FailureReply
		ping := codec.MustMarshal(protocol.QueryHeader{Version: protocol.Version, After: after})
		reply, err := pt.bob.Request(pool.Query("bob", "ping"), ping, expect.Timeout)
		if err == nil {
			err = codec.Unmarshal(reply.Data, &answer)
		}
		return errors.Join(err, expect.That(answer.Failure == nil, "%v", answer.Failure))
	})
	seen := make(chan struct{})
	expect.NoError(t, errors.Join(pt.NC.Flush(), pt.NC.Barrier(func() { close(seen) })))
	<-seen
}

func (pt *permissionTest) store(t *testing.T, nc *nats.Conn, subject string, header nats.Header, data []byte) uint64 {
	t.Helper()
	reply, err := nc.RequestMsg(&nats.Msg{Subject: subject, Header: header, Data: data}, expect.Timeout)
	expect.NoError(t, err)
	seq, err := transport.Acknowledgement(reply)
	expect.NoError(t, err)
	return seq
}
