package tests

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
)

// trial is a secured pool in which ann's task "victim" runs on h1.
type trial struct {
	secured
	bob, h2, reader *nats.Conn
	// attempt is the key of the victim's attempt.
	attempt string

	mu sync.Mutex
	// strays have come from a confined user to a subject that is not that user's.
	strays []string
	// echoes counts the acknowledgements that were aimed at h2's reports.
	echoes int
	// events are the subjects of all but the refusals.
	events []string
}

func startTrial(t *testing.T, embedded bool) *trial {
	c := startSecured(t, embedded)
	tr := &trial{
		secured: c, bob: c.dial(c.far, "clients/bob", bus.AsClient("bob")),
		h2: c.dial(c.far, "hosts/h2", bus.AsHost("h2")), reader: c.dial(c.far, "clients/reader", bus.AsClient("reader")),
	}
	// One watcher is inside the pool's account, and the others see what h1 and ann do.
	for nc, subjects := range map[*nats.Conn][]string{
		c.nc: {"billet.>", "$KV.>", "_INBOX.client.ann.>"},
		c.dial(c.url, "hosts/h1", bus.AsHost("h1")):       {pool.Orders("h1"), pool.Output("h1")},
		c.dial(c.url, "clients/ann", bus.AsClient("ann")): {"_INBOX.client.ann.x"},
	} {
		for _, subject := range subjects {
			_, err := nc.Subscribe(subject, tr.watch)
			must(t, err)
		}
		must(t, nc.Flush())
	}
	victim := c.script("victim", "echo $OUTPUT; trap 'mark term' TERM; mark start; hold; mark end")
	victim.Context, victim.Env = "anns", map[string]string{"SECRET": annsEnv, "OUTPUT": annsOutput}
	c.submit(victim)
	c.awaitMark("start", "victim")
	c.await("victim", api.Running)
	eventually(t, func() error {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		return unless(tr.attempt != "" && slices.Contains(tr.events, pool.Event("started", "h1")), "the watchers have not seen the victim start")
	})
	return tr
}

func (tr *trial) watch(msg *nats.Msg) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	var order protocol.Order
	if msg.Subject == pool.Orders("h1") && codec.Unmarshal(msg.Data, &order) == nil && len(order.Start) > 0 && tr.attempt == "" {
		tr.attempt = order.Start[0].Key
	}
	kind, sender := naming.Sender(msg.Subject)
	if kind == "events" && sender != string(api.EventRejected) {
		tr.events = append(tr.events, msg.Subject)
	}
	id := msg.Header.Get(nats.MsgIdHdr)
	// An acknowledgement, a trace, or a worker's answer to a forged query.
	bounced := bytes.Contains(msg.Data, []byte(`"stream":`)) || bytes.HasPrefix(msg.Data, []byte(`{"server":`)) || bytes.Contains(msg.Data, []byte(protocol.BadQuery))
	switch {
	case msg.Subject == pool.Report("h2") && bounced:
		tr.echoes++
	case sender == "bob", sender == "h2", sender == "reader", msg.Subject == pool.Heartbeat("h2"):
	case id != "" && len(id) < 22 && (sender == "ann" || sender == "h1" || msg.Subject == pool.Heartbeat("h1")):
		tr.strays = append(tr.strays, fmt.Sprintf("%s: the message id %q, which is short enough to guess", msg.Subject, id))
	case bounced, string(msg.Data) == forged:
		tr.strays = append(tr.strays, fmt.Sprintf("%s: %.100q", msg.Subject, msg.Data))
	}
}

// state is what no attempt may change.
func (tr *trial) state(t *testing.T) map[string]any {
	t.Helper()
	c := tr.in(t)
	var tasks, hosts []string
	for task, err := range c.client.Tasks(c.context(), client.TaskFilter{}) {
		must(c.t, err)
		tasks = append(tasks, fmt.Sprint(task.ID, task.Owner, task.State, task.Host))
	}
	for host, err := range c.client.Hosts(c.context()) {
		must(c.t, err)
		hosts = append(hosts, fmt.Sprint(host.ID, host.State, host.Zone, host.Capacity))
	}
	tr.mu.Lock()
	events := slices.Clone(tr.events)
	tr.mu.Unlock()
	settings, err := c.client.Settings(c.context())
	must(c.t, err)
	beats, err := c.js.Stream(c.context(), "KV_billet_default_heartbeats")
	must(c.t, err)
	_, err = beats.GetLastMsgForSubject(c.context(), pool.Heartbeat("h1"))
	return map[string]any{
		"tasks": tasks, "hosts": hosts, "events": events, "settings": fmt.Sprint(settings),
		"marks": readFile(c.t, c.path(marksFile)), "h1's heartbeat is kept": err == nil,
	}
}

// settle returns once the worker has decided on all that was sent, and the watcher has seen it.
func (tr *trial) settle(t *testing.T) {
	t.Helper()
	var after protocol.Cursor
	tr.store(t, tr.h2, pool.Heartbeat("h2"), nil, nil)
	tr.store(t, tr.h2, pool.Report("h2"), nil, nil)
	after.Submissions, after.Control = tr.store(t, tr.bob, pool.Submit("bob"), nil, nil), tr.store(t, tr.bob, pool.Control("bob"), nil, nil)
	eventually(t, func() error {
		var answer protocol.FailureReply
		reply, err := tr.bob.Request(pool.Query("bob", "ping"), codec.MustMarshal(protocol.QueryHeader{Version: protocol.Version, After: after}), patience)
		if err == nil {
			err = codec.Unmarshal(reply.Data, &answer)
		}
		return errors.Join(err, unless(answer.Failure == nil, "%v", answer.Failure))
	})
	seen := make(chan struct{})
	must(t, errors.Join(tr.nc.Flush(), tr.nc.Barrier(func() { close(seen) })))
	<-seen
}

func (tr *trial) store(t *testing.T, nc *nats.Conn, subject string, header nats.Header, data []byte) uint64 {
	t.Helper()
	reply, err := nc.RequestMsg(&nats.Msg{Subject: subject, Header: header, Data: data}, patience)
	must(t, err)
	seq, err := transport.Acknowledgement(reply)
	must(t, err)
	return seq
}
