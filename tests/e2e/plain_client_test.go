package e2e

// This file imports nothing of Billet's, and takes only an address from the harness.
// It is what a program in any language with a NATS client can do.

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

const (
	eventSubjects    = "billet.default.events.>"
	activitySubjects = "billet.default.activity.>"
)

type plainClient struct {
	t  testing.TB
	nc *nats.Conn
}

func connectPlain(t testing.TB, url string) plainClient {
	t.Helper()
	nc, err := nats.Connect(url, nats.Timeout(expect.Timeout))
	expect.NoError(t, err)
	t.Cleanup(nc.Close)
	return plainClient{t, nc}
}

// send submits a message, and returns the sequence in JetStream's acknowledgement.
func (p plainClient) send(data string, header nats.Header) uint64 {
	p.t.Helper()
	reply, err := p.nc.RequestMsg(&nats.Msg{
		Subject: "billet.default.submit.plain",
		Header:  header,
		Data:    []byte(data),
	}, expect.Timeout)
	expect.NoError(p.t, err)
	var ack struct{ Seq uint64 }
	if json.Unmarshal(reply.Data, &ack) != nil || ack.Seq == 0 {
		p.t.Fatalf("the reply is no acknowledgement: %s", reply.Data)
	}
	return ack.Seq
}

// feed returns the next message, and waits for it if need be.
type feed func() *nats.Msg

func (p plainClient) subscribe(subjects string) feed {
	p.t.Helper()
	sub, err := p.nc.SubscribeSync(subjects)
	expect.NoError(p.t, err)
	expect.NoError(p.t, p.nc.FlushTimeout(expect.Timeout))
	return func() *nats.Msg {
		p.t.Helper()
		msg, err := sub.NextMsg(expect.Timeout)
		expect.NoError(p.t, err)
		return msg
	}
}

// consume reads a stream from its beginning.
func (p plainClient) consume(subjects string) feed {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), expect.Timeout)
	defer cancel()
	js, err := jetstream.New(p.nc)
	expect.NoError(p.t, err)
	stream, err := js.StreamNameBySubject(ctx, subjects)
	expect.NoError(p.t, err)
	consumer, err := js.OrderedConsumer(ctx, stream, jetstream.OrderedConsumerConfig{})
	expect.NoError(p.t, err)
	messages, err := consumer.Messages()
	expect.NoError(p.t, err)
	p.t.Cleanup(messages.Stop)
	return func() *nats.Msg {
		p.t.Helper()
		msg, err := messages.Next(jetstream.NextMaxWait(expect.Timeout))
		expect.NoError(p.t, err)
		return &nats.Msg{Subject: msg.Subject(), Header: msg.Headers(), Data: msg.Data()}
	}
}

type plainEvent struct {
	Seq, Submission                uint64
	Time, Kind, Task, Host, Reason string
	Attempt                        int
	Subject, Traceparent           string `json:"-"`
}

// eventsUntil reads up to the end of a task, and returns all but the hosts' events.
func (p plainClient) eventsUntil(next feed, task string) []plainEvent {
	p.t.Helper()
	var events []plainEvent
	for {
		msg := next()
		e := plainEvent{Subject: msg.Subject, Traceparent: msg.Header.Get("traceparent")}
		expect.NoError(p.t, json.Unmarshal(msg.Data, &e))
		if !strings.HasPrefix(e.Kind, "host-") {
			events = append(events, e)
		}
		if e.Task == task && slices.Contains([]string{"succeeded", "failed", "cancelled", "lost"}, e.Kind) {
			return events
		}
	}
}

func TestPlainClientSubmitsAndReadsBothStreams(t *testing.T) {
	t.Parallel()
	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	p := connectPlain(t, harness.Start(t, harness.Config{}).URL)
	liveEvents := p.subscribe(eventSubjects)
	liveActivity := p.subscribe(activitySubjects)

	p.send(`{"tasks": [{"id": "hello", "command": ["true"], "zone": "h2", "resources": {"cpu": "500m", "memory": "1Gi"}}]}`,
		nats.Header{"traceparent": {"00-" + traceID + "-00f067aa0ba902b7-01"}})

	live := p.eventsUntil(liveEvents, "hello")
	kept := p.eventsUntil(p.consume(eventSubjects), "hello")
	if diff := cmp.Diff(kept, live); diff != "" {
		t.Errorf("events differ (-consumer +subscription):\n%s", diff)
	}
	kinds := []string{"assigned", "started", "succeeded"}
	if len(kept) != len(kinds) {
		t.Fatalf("the events are %+v, want %v", kept, kinds)
	}
	for i, e := range kept {
		want := plainEvent{
			Seq: kept[0].Seq + uint64(i), Time: e.Time, Kind: kinds[i], Task: "hello", Host: "h2", Attempt: 1,
			Subject: "billet.default.events." + kinds[i] + ".h2", Traceparent: e.Traceparent,
		}
		if e != want || e.Time == "" || !strings.HasPrefix(e.Traceparent, "00-"+traceID+"-") {
			t.Errorf("got %+v, want %+v with a time, in trace %s", e, want, traceID)
		}
	}

	for way, next := range map[string]feed{"subscription": liveActivity, "consumer": p.consume(activitySubjects)} {
		var record map[string]any
		expect.NoError(t, json.Unmarshal(next().Data, &record))
		for field, want := range map[string]string{"task": "hello", "host": "h2", "state": "ACCEPTED", "trace_id": traceID} {
			if record[field] != want {
				t.Errorf("by %s, the activity record's %s is %v, want %s", way, field, record[field], want)
			}
		}
	}
}

func TestWrongMessageIsRejectedAndBlocksNothing(t *testing.T) {
	t.Parallel()
	p := connectPlain(t, harness.Start(t, harness.Config{}).URL)
	msgpack := nats.Header{"Content-Type": {"application/msgpack"}}
	wrong := []struct {
		name, data string
		header     nats.Header
		reason     string
	}{
		{"bad JSON", `{"tasks": [{"id": "cut", "command": ["tr`, nil, "JSON"},
		{"an empty message", "", nil, "JSON"},
		{"an unknown field", `{"tasks": [{"id": "good", "command": ["true"]}, {"command": ["true"], "colour": "red"}]}`, nil, "colour"},
		{"an array of four billion", "\x81\xa5tasks\xdd\xff\xff\xff\xff", msgpack, "MessagePack"},
		{"deep nesting", strings.Repeat("\x91", 1<<20), msgpack, "MessagePack"},
	}
	sequences := make([]uint64, len(wrong))
	for i, w := range wrong {
		sequences[i] = p.send(w.data, w.header)
	}
	p.send(`{"tasks": [{"id": "next", "command": ["true"]}]}`, nil)

	events := p.eventsUntil(p.consume(eventSubjects), "next")
	if len(events) != len(wrong)+3 || events[len(events)-1].Kind != "succeeded" {
		t.Fatalf("want a rejection for each wrong message, and then only the next task's success: %+v", events)
	}
	for i, w := range wrong {
		e := events[i]
		rejected := e.Kind == "rejected" && e.Subject == "billet.default.events.rejected._"
		if !rejected || e.Submission != sequences[i] || !strings.Contains(e.Reason, w.reason) {
			t.Errorf("%s, acknowledged as %d, gave %+v; want a rejection that mentions %q", w.name, sequences[i], e, w.reason)
		}
	}
}
