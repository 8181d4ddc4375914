package telemetry

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rs/zerolog"
)

func TestAMalformedVariableIsAWarningAndTracesStillArrive(t *testing.T) {
	for variable, want := range map[string]string{
		"OTEL_RESOURCE_ATTRIBUTES=team=a,":           "OTEL_RESOURCE_ATTRIBUTES",
		"OTEL_EXPORTER_OTLP_HEADERS=Bearer secret":   "malformed",
		"OTEL_EXPORTER_OTLP_TIMEOUT=10s":             "malformed",
		"OTEL_TRACES_SAMPLER=sometimes":              "sampler",
		"OTEL_TRACES_EXPORTER=jaeger":                "OTEL_TRACES_EXPORTER",
		"OTEL_SDK_DISABLED=yes":                      "OTEL_SDK_DISABLED",
		"OTEL_BSP_MAX_QUEUE_SIZE=-1":                 "OTEL_BSP_MAX_QUEUE_SIZE",
		"OTEL_BSP_MAX_EXPORT_BATCH_SIZE=-1":          "OTEL_BSP_MAX_EXPORT_BATCH_SIZE",
		"OTEL_BSP_SCHEDULE_DELAY=1s":                 "OTEL_BSP_SCHEDULE_DELAY",
		"OTEL_EXPORTER_OTLP_CERTIFICATE=missing.pem": "missing.pem",
	} {
		t.Run(variable, func(t *testing.T) {
			var arrived atomic.Bool
			collector := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrived.Store(true) }))
			defer collector.Close()
			t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.URL)
			name, value, _ := strings.Cut(variable, "=")
			t.Setenv(name, value)

			var log strings.Builder
			tracer, flush, err := NewTracer(t.Context(), "test", zerolog.New(zerolog.SyncWriter(&log)))
			if err != nil {
				t.Fatal(err)
			}
			_, span := tracer.Start(t.Context(), "span")
			span.End()
			flush()
			if said := log.String(); !strings.Contains(said, `"warn"`) || !strings.Contains(said, want) || strings.Contains(said, "secret") {
				t.Errorf("the log is %q, want a warning with %q", said, want)
			}
			if !arrived.Load() {
				t.Error("no trace arrived")
			}
		})
	}
}
