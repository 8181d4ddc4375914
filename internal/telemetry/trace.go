package telemetry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/billet-sched/billet/internal/telemetry/tracectx"
)

// flushTimeout is how long a program that is ending waits for its collector.
const flushTimeout = 3 * time.Second

// NewTracer returns a tracer and the function that flushes and stops it. Unless
// the OTEL_* variables ask for export, the tracer records nothing and passes its
// parent's context through. A malformed variable is a warning.
func NewTracer(ctx context.Context, service string, log zerolog.Logger) (trace.Tracer, func(), error) {
	silent := noop.NewTracerProvider().Tracer(tracectx.Scope)
	if !exportWanted(log) {
		return silent, func() {}, nil
	}
	logSDKErrors(log)
	checkVariables(log)
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		log.Warn().Err(err).Msg("no traces are exported, since the OTEL_EXPORTER_OTLP_* variables are wrong")
		return silent, func() {}, nil
	}
	res, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", service)), resource.WithFromEnv())
	if errors.Is(err, resource.ErrPartialResource) {
		log.Warn().Err(err).Msg("part of OTEL_RESOURCE_ATTRIBUTES is ignored: write NAME=VALUE between commas")
	} else if err != nil {
		return nil, nil, fmt.Errorf("describe the program for its traces: %w", err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(res))
	return provider.Tracer(tracectx.Scope), func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			log.Warn().Err(err).Msg("cannot export the last traces")
		}
	}, nil
}
