package client_test

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func (p *pool) taskIDs(c *client.Client, filter client.TaskFilter) []string {
	p.Helper()
	var ids []string
	for task, err := range c.Tasks(p.ctx, filter) {
		p.check(err)
		ids = append(ids, task.ID)
	}
	return ids
}

func TestTasksRunAndAreReportedInTheOrderAsked(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	p.agent(agent.Config{})
	c := p.client(client.Config{})
	tasks := []api.Task{shell("", "exit 3"), shell("named", "true")}
	ids := p.submit(c, tasks...)
	if ids[0] == "" || ids[1] != "named" || tasks[0].ID != "" {
		t.Fatalf("ids %q; the caller's first task now has id %q", ids, tasks[0].ID)
	}
	ended, err := c.Wait(p.ctx, ids[1], ids[0])
	p.check(err)
	if ended[0].State != api.Succeeded || ended[0].Owner != "ann.b" || ended[1].State != api.Failed || *ended[1].ExitCode != 3 {
		t.Errorf("ended as %+v", ended)
	}
	var hosts []string
	for host, err := range c.Hosts(p.ctx) {
		p.check(err)
		hosts = append(hosts, host.ID+" "+string(host.State))
	}
	if !slices.Equal(hosts, []string{"h1 up"}) {
		t.Errorf("hosts: %q", hosts)
	}
}

func TestRefusedDocumentsQueueNothing(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	c := p.client(client.Config{})
	p.submit(c, shell("a", "true"))
	p.submit(c, shell("a", "true"))

	_, err := c.Submit(p.ctx, api.Document{Tasks: []api.Task{shell("b", "true"), {ID: "no-command"}}})
	if faults, _ := errors.AsType[api.Faults](err); len(faults) != 1 || faults[0].Field != "tasks[1].command" {
		t.Errorf("an invalid document gave %v", err)
	}
	_, err = c.Submit(p.ctx, api.Document{Tasks: []api.Task{shell("c", "true"), shell("a", "false")}})
	if rejected, ok := errors.AsType[*client.RejectedError](err); !ok || rejected.Sequence != 3 || !strings.Contains(rejected.Reason, `"a" is taken`) {
		t.Errorf("a taken id gave %v", err)
	}
	_, err = c.Submit(p.ctx, api.Document{Tasks: slices.Repeat([]api.Task{shell("", strings.Repeat("x", 100<<10))}, 100)})
	if !errors.Is(err, nats.ErrMaxPayload) || !strings.Contains(err.Error(), "split it") {
		t.Errorf("an oversized document gave %v", err)
	}
	if ids := p.taskIDs(c, client.TaskFilter{}); !slices.Equal(ids, []string{"a"}) {
		t.Errorf("the pool holds %q", ids)
	}
}

func TestListsAndWaitsSpanPages(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	c := p.client(client.Config{})
	tasks := make([]api.Task, 2500)
	for i := range tasks {
		tasks[i] = api.Task{Command: []string{"true"}, Context: fmt.Sprint("c", i%2)}
	}
	ids := p.submit(c, tasks...)
	if listed := p.taskIDs(c, client.TaskFilter{}); !slices.Equal(listed, ids) {
		t.Errorf("listed %d of %d tasks, or out of order", len(listed), len(ids))
	}
	p.check(c.Cancel(p.ctx, ids[:2200]...))
	ended, err := c.Wait(p.ctx, ids[:2200]...)
	p.check(err)
	if !slices.EqualFunc(ended, ids[:2200], func(s api.TaskStatus, id string) bool { return s.ID == id && s.State == api.Cancelled }) {
		t.Errorf("the %d statuses are not those of the cancelled tasks", len(ended))
	}
	if n := len(p.taskIDs(c, client.TaskFilter{Context: "c1", State: api.Pending})); n != 150 {
		t.Errorf("the filter matched %d tasks, want 150", n)
	}
}

func TestUnknownIDsAreNotFound(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	c := p.client(client.Config{})
	p.submit(c, shell("a", "true"))
	_, status := c.Status(p.ctx, "nope")
	_, why := c.Why(p.ctx, "nope")
	_, wait := c.Wait(p.ctx, "a", "nope")
	for call, err := range map[string]error{"Status": status, "Why": why, "Wait": wait, "Cancel": c.Cancel(p.ctx, "a", "nope")} {
		if !errors.Is(err, client.ErrNotFound) || !strings.Contains(err.Error(), `"nope"`) {
			t.Errorf("%s gave %v", call, err)
		}
	}
	explanation, err := c.Why(p.ctx, "a")
	p.check(err)
	if explanation.State != api.Pending || explanation.Reasons[0].Code != activity.NoHosts {
		t.Errorf("after the refused cancellation: %+v", explanation)
	}
}

func TestTheSubmitSpanContinuesOnEvents(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	spans := tracetest.NewSpanRecorder()
	c := p.client(client.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))})
	p.submit(c, shell("a", "true"))
	span := spans.Ended()[0]
	e := take(p, c.Events(p.ctx, client.Beginning), 1)[0]
	if span.Name() != "submit" || !strings.Contains(e.Traceparent, span.SpanContext().TraceID().String()) {
		t.Errorf("span %q is in trace %s, and the event has %q", span.Name(), span.SpanContext().TraceID(), e.Traceparent)
	}
}

func TestImportingTheClientLinksNoServerOrExporter(t *testing.T) {
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, heavy := range []string{"nats-server", "otel/exporters", "otel/sdk", "google.golang.org/grpc"} {
		if strings.Contains(string(deps), heavy) {
			t.Errorf("the client links %s", heavy)
		}
	}
}
