package e2e

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

const msgpackType = "application/msgpack"

func TestMessagePackSubmissionToJSONPool(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{})
	p := connectPlain(t, c.URL)
	data, err := msgpack.Marshal(map[string]any{"tasks": []any{map[string]any{
		"id": "packed", "command": c.QuickTask("packed").Command, "timeout": "1h", "resources": map[string]any{"cpu": 0.5, "memory": "1Gi"},
	}}})
	expect.NoError(t, err)
	p.send(string(data), nats.Header{"Content-Type": {msgpackType}})

	p.eventsUntil(p.consume(eventSubjects), "packed")
	c.CheckRanOnce("packed")
	if got, want := c.Status("packed").Resources.String(), "cpu=500m,memory=1Gi"; got != want {
		t.Errorf("the task asked for %s, want %s", got, want)
	}
}

func TestPoolSetToMessagePack(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{WorkerFlags: []string{"--encoding", "msgpack"}})
	p := connectPlain(t, c.URL)
	p.send(`{"tasks": [{"id": "hello", "command": ["true"], "zone": "h3"}]}`, nil)

	read := func(next feed) (fields map[string]any) {
		msg := next()
		if got := msg.Header.Get("Content-Type"); got != msgpackType {
			t.Fatalf("a message on %s has content type %q", msg.Subject, got)
		}
		expect.NoError(t, msgpack.Unmarshal(msg.Data, &fields))
		return fields
	}
	events := p.consume(eventSubjects)
	event := read(events)
	for event["task"] == nil {
		event = read(events)
	}
	if event["kind"] != "assigned" || event["task"] != "hello" || event["host"] != "h3" {
		t.Errorf("the task's first event is %v", event)
	}
	if record := read(p.consume(activitySubjects)); record["task"] != "hello" || record["state"] != "ACCEPTED" {
		t.Errorf("the activity record is %v", record)
	}

	// Billet's own client needs no telling.
	for record, err := range c.Client.Activity(c.Context(), client.Beginning) {
		expect.NoError(t, err)
		if record.Task != "hello" {
			t.Errorf("the client reads the record as %+v", record)
		}
		break
	}
}
