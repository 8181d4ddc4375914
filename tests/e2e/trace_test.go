package e2e

import (
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// lineage returns the names from a root span down to the span with the given id.
func lineage(spans []harness.Span, id string) ([]string, error) {
	var names []string
	for id != "" {
		i := slices.IndexFunc(spans, func(s harness.Span) bool { return s.ID == id })
		if i < 0 {
			return nil, fmt.Errorf("span %s, above %v, is not among %+v", id, names, spans)
		}
		names = slices.Insert(names, 0, spans[i].Name)
		id = spans[i].Parent
	}
	return names, nil
}

func TestOneTraceCrossesThePrograms(t *testing.T) {
	t.Parallel()
	r := &harness.TraceReceiver{T: t}
	endpoint := httptest.NewServer(r)
	t.Cleanup(endpoint.Close)
	c := harness.Start(t, harness.Config{Env: []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + endpoint.URL, "OTEL_BSP_SCHEDULE_DELAY=50"}})

	out := c.Billet("run", "--id", "traced", "--", "sh", "-c", `printf %s "$TRACEPARENT"`)
	traceparent := strings.Split(out.Stdout, "-")
	if out.Code != 0 || len(traceparent) != 4 {
		t.Fatalf("billet run gives %+v", out)
	}
	traceID := traceparent[1]
	processParent := traceparent[2]
	for record, err := range c.Client.Activity(c.Context(), client.Beginning) {
		expect.NoError(t, err)
		if record.Task != "traced" || record.TraceID != traceID {
			t.Errorf("the activity record is %+v, want it in trace %s", record, traceID)
		}
		break
	}
	if got := c.Status("traced").TraceID; got != traceID {
		t.Errorf("the task's status names trace %s, and its process %s", got, traceID)
	}

	// A program exports what it still holds when it stops.
	for _, p := range c.Processes[1:] {
		p.Stop()
	}
	spans := r.Spans()
	roots := 0
	for _, s := range spans {
		if _, err := lineage(spans, s.ID); err != nil || s.Trace != traceID {
			t.Errorf("span %+v is not connected to trace %s: %v", s, traceID, err)
		}
		if s.Parent == "" {
			roots++
		}
	}
	if roots != 1 || !slices.ContainsFunc(spans, func(s harness.Span) bool { return s.Name == "billet-scheduler/commit" }) {
		t.Errorf("want one root, and a commit, among %+v", spans)
	}
	got, err := lineage(spans, processParent)
	expect.NoError(t, err)
	want := []string{"billet/submit", "billet-scheduler/receive", "billet-scheduler/place", "billet-agent/run"}
	if len(got) < len(want) || !slices.Equal(got[len(got)-len(want):], want) {
		t.Errorf("the process descends from %v, want that to end in %v", got, want)
	}
}

func TestRebalanceIsOneTraceFromItsCauseToItsLastMove(t *testing.T) {
	t.Parallel()
	r := &harness.TraceReceiver{T: t}
	endpoint := httptest.NewServer(r)
	t.Cleanup(endpoint.Close)
	c := harness.Start(t, harness.Config{
		Embedded: true,
		Env:      []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + endpoint.URL, "OTEL_BSP_SCHEDULE_DELAY=50"},
	})
	// One move at a time, so that most begin long after the plan was made.
	expect.NoError(t, c.Client.ApplySettings(c.Context(), api.Settings{Rebalance: api.Rebalance{MovesPerPool: 1}}))
	c.Deploy(c.ScriptedService("db", 3, 1))
	leaving := c.AwaitSettled("db").OnHost("h1")
	start := client.Position(len(c.EventsSince(0)) + 1)

	if out := c.Billet("drain", "h1"); out.Code != 0 || len(leaving) < 2 {
		t.Fatalf("billet drain gives %+v, for the replicas\n%s", out, leaving)
	}
	c.AwaitSettled("db")
	plan, err := c.Client.RebalanceStatus(c.Context())
	expect.NoError(t, err)
	steps := map[string]int{}
	last := c.EventsSince(0).OfKind(api.EventRejected)
	for e, err := range c.Client.Events(c.Context(), start) {
		expect.NoError(t, err)
		if e.Seq == last[len(last)-1].Seq {
			break
		}
		if e.Kind != api.EventHostDrained && (plan.TraceID == "" || !strings.Contains(e.Traceparent, plan.TraceID)) {
			t.Errorf("%+v is not in the plan's trace %q", e, plan.TraceID)
		}
		if e.Partition != nil {
			steps["billet-scheduler/"+string(e.Kind)]++
		}
	}
	if dropped := steps["billet-scheduler/"+string(api.EventReplicaDropped)]; dropped < len(leaving) {
		t.Errorf("%d replicas were dropped, of\n%s", dropped, leaving)
	}
	explained := 0
	for record, err := range c.Client.Activity(c.Context(), client.Beginning) {
		expect.NoError(t, err)
		for _, step := range record.Attempts {
			if step.TraceID == plan.TraceID && step.State == activity.Allocated && step.Diagnostic != "" {
				explained++
			}
		}
		if explained >= len(leaving) {
			break
		}
	}

	// A program exports what it still holds when it stops.
	for _, p := range slices.Backward(c.Processes) {
		p.Stop()
	}
	spans := slices.DeleteFunc(r.Spans(), func(s harness.Span) bool { return s.Trace != plan.TraceID })
	steps["billet-scheduler/solve"] = 1
	for _, s := range spans {
		if names, err := lineage(spans, s.ID); err != nil || names[0] != "billet/drain" {
			t.Errorf("span %+v descends from %v, want the drain command: %v", s, names, err)
		}
		steps[s.Name]--
	}
	for name, missing := range steps {
		if missing > 0 {
			t.Errorf("the trace lacks %d spans named %s", missing, name)
		}
	}
}
