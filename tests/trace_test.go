package tests

import (
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

type span struct {
	// name is the service's name and the span's, with a slash between.
	name              string
	trace, id, parent string
}

// receiver is an OTLP/HTTP endpoint for traces.
type receiver struct {
	t     *testing.T
	mu    sync.Mutex
	spans []span
}

func (r *receiver) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return // The sender was killed at the end of the test.
	}
	// OTLP defines this to match an export request, whose own package links gRPC.
	var data tracepb.TracesData
	if err := proto.Unmarshal(body, &data); err != nil || req.URL.Path != "/v1/traces" {
		r.t.Errorf("the receiver cannot read a request for %s: %v", req.URL.Path, err)
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, resource := range data.GetResourceSpans() {
		var service string
		for _, attribute := range resource.GetResource().GetAttributes() {
			if attribute.GetKey() == "service.name" {
				service = attribute.GetValue().GetStringValue()
			}
		}
		for _, scope := range resource.GetScopeSpans() {
			for _, s := range scope.GetSpans() {
				r.spans = append(r.spans, span{
					name: service + "/" + s.GetName(), trace: hex.EncodeToString(s.GetTraceId()),
					id: hex.EncodeToString(s.GetSpanId()), parent: hex.EncodeToString(s.GetParentSpanId()),
				})
			}
		}
	}
	w.Header().Set("Content-Type", "application/x-protobuf")
}

func (r *receiver) received() []span {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.spans)
}

// lineage returns the names from a root span down to the span with the given id.
func lineage(spans []span, id string) ([]string, error) {
	var names []string
	for id != "" {
		i := slices.IndexFunc(spans, func(s span) bool { return s.id == id })
		if i < 0 {
			return nil, fmt.Errorf("span %s, above %v, is not among %+v", id, names, spans)
		}
		names, id = slices.Insert(names, 0, spans[i].name), spans[i].parent
	}
	return names, nil
}

func TestOneTraceCrossesThePrograms(t *testing.T) {
	t.Parallel()
	r := &receiver{t: t}
	endpoint := httptest.NewServer(r)
	t.Cleanup(endpoint.Close)
	c := startCluster(t, setup{env: []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + endpoint.URL, "OTEL_BSP_SCHEDULE_DELAY=50"}})

	out := c.billet("run", "--id", "traced", "--", "sh", "-c", `printf %s "$TRACEPARENT"`)
	traceparent := strings.Split(out.stdout, "-")
	if out.code != 0 || len(traceparent) != 4 {
		t.Fatalf("billet run gives %+v", out)
	}
	traceID, processParent := traceparent[1], traceparent[2]
	for record, err := range c.client.Activity(c.context(), client.Beginning) {
		if must(t, err); record.Task != "traced" || record.TraceID != traceID {
			t.Errorf("the activity record is %+v, want it in trace %s", record, traceID)
		}
		break
	}
	if got := c.status("traced").TraceID; got != traceID {
		t.Errorf("the task's status names trace %s, and its process %s", got, traceID)
	}

	// A program exports what it still holds when it stops.
	for _, p := range c.all[1:] {
		p.stop()
	}
	spans, roots := r.received(), 0
	for _, s := range spans {
		if _, err := lineage(spans, s.id); err != nil || s.trace != traceID {
			t.Errorf("span %+v is not connected to trace %s: %v", s, traceID, err)
		}
		if s.parent == "" {
			roots++
		}
	}
	if roots != 1 || !slices.ContainsFunc(spans, func(s span) bool { return s.name == "billet-scheduler/commit" }) {
		t.Errorf("want one root, and a commit, among %+v", spans)
	}
	got, err := lineage(spans, processParent)
	must(t, err)
	want := []string{"billet/submit", "billet-scheduler/receive", "billet-scheduler/place", "billet-agent/run"}
	if len(got) < len(want) || !slices.Equal(got[len(got)-len(want):], want) {
		t.Errorf("the process descends from %v, want that to end in %v", got, want)
	}
}

func TestRebalanceIsOneTraceFromItsCauseToItsLastMove(t *testing.T) {
	t.Parallel()
	r := &receiver{t: t}
	endpoint := httptest.NewServer(r)
	t.Cleanup(endpoint.Close)
	c := startCluster(t, setup{embedded: true, env: []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + endpoint.URL, "OTEL_BSP_SCHEDULE_DELAY=50"}})
	// One move at a time, so that most begin long after the plan was made.
	must(t, c.client.ApplySettings(c.context(), api.Settings{Rebalance: api.Rebalance{MovesPerPool: 1}}))
	c.deploy(c.scripted("db", 3, 1))
	leaving := c.settled("db").on("h1")
	start := client.Position(len(c.eventsSince(0)) + 1)

	if out := c.billet("drain", "h1"); out.code != 0 || len(leaving) < 2 {
		t.Fatalf("billet drain gives %+v, for the replicas\n%s", out, leaving)
	}
	c.settled("db")
	plan, err := c.client.RebalanceStatus(c.context())
	must(t, err)
	steps, last := map[string]int{}, c.eventsSince(0).ofKind(api.EventRejected)
	for e, err := range c.client.Events(c.context(), start) {
		if must(t, err); e.Seq == last[len(last)-1].Seq {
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
	for record, err := range c.client.Activity(c.context(), client.Beginning) {
		must(t, err)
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
	for _, p := range slices.Backward(c.all) {
		p.stop()
	}
	spans := slices.DeleteFunc(r.received(), func(s span) bool { return s.trace != plan.TraceID })
	steps["billet-scheduler/solve"] = 1
	for _, s := range spans {
		if names, err := lineage(spans, s.id); err != nil || names[0] != "billet/drain" {
			t.Errorf("span %+v descends from %v, want the drain command: %v", s, names, err)
		}
		steps[s.name]--
	}
	for name, missing := range steps {
		if missing > 0 {
			t.Errorf("the trace lacks %d spans named %s", missing, name)
		}
	}
}
