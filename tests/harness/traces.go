package harness

import (
	"encoding/hex"
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// Span is an exported span. Its ids are in hexadecimal.
type Span struct {
	// Name is the service's name and the span's, with a slash between.
	Name              string
	Trace, ID, Parent string
}

// TraceReceiver is an OTLP/HTTP endpoint for traces.
type TraceReceiver struct {
	T testing.TB

	mu    sync.Mutex
	spans []Span
}

func (r *TraceReceiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return // The sender was killed.
	}
	// OTLP defines this to match an export request, whose own package links gRPC.
	var data tracepb.TracesData
	err = proto.Unmarshal(body, &data)
	if err != nil || request.URL.Path != "/v1/traces" {
		r.T.Errorf("the receiver cannot read a request for %s: %v", request.URL.Path, err)
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, resource := range data.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				r.spans = append(r.spans, Span{
					Name:   serviceName(resource) + "/" + span.GetName(),
					Trace:  hex.EncodeToString(span.GetTraceId()),
					ID:     hex.EncodeToString(span.GetSpanId()),
					Parent: hex.EncodeToString(span.GetParentSpanId()),
				})
			}
		}
	}
	w.Header().Set("Content-Type", "application/x-protobuf")
}

// Spans returns all that have arrived so far.
func (r *TraceReceiver) Spans() []Span {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.spans)
}

func serviceName(resource *tracepb.ResourceSpans) string {
	for _, attribute := range resource.GetResource().GetAttributes() {
		if attribute.GetKey() == "service.name" {
			return attribute.GetValue().GetStringValue()
		}
	}
	return ""
}
