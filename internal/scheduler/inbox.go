package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/internal/telemetry/tracectx"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// readInbox decodes a stream beside the loop, from the message after a cursor on.
func (w *writer) readInbox(ctx context.Context, stream bus.Stream, after uint64, to chan<- input, decode func(context.Context, streams.Stored) input) error {
	decided := &w.head.Decided.Submissions // Only the loop writes through it.
	if stream == bus.Control {
		decided = &w.head.Decided.Control
	}
	for msg, err := range w.store.Tail(ctx, stream, after+1) {
		if err != nil {
			return err
		}
		if msg.Seq != after+1 {
			// A successor trims what it has decided.
			if err := w.keeper.stillWriting(ctx); err != nil {
				return err
			}
			w.Log.Error().Uint64("from", after+1).Uint64("to", msg.Seq-1).Str("stream", string(stream)).
				Msg("messages are missing from the inbox, which was purged or damaged before they were decided")
		}
		in, at := decode(ctx, msg), msg.Time.UnixNano()
		after = msg.Seq
		if !send(ctx, to, input{weight: in.weight, feed: func(s *core.State) { *decided = at; in.feed(s) }}) {
			break
		}
	}
	return ctx.Err()
}

// submission never fails: whatever is wrong with a message is the core's to reject.
func (w *writer) submission(ctx context.Context, msg streams.Stored) input {
	m := core.Submission{Seq: msg.Seq, Stored: streams.FirstStored(msg)}
	_, m.Client = naming.Sender(msg.Subject)
	err := api.CheckClient(m.Client)
	if err == nil {
		m.Documents, err = api.ReadMessage(msg.Data, bus.EncodingOf(msg.Header))
	}
	if err != nil {
		m.Documents = []api.Decoded{{Err: err}}
	}
	weight := 0
	for i := range m.Documents {
		doc := &m.Documents[i].Document
		weight += max(1, len(doc.Tasks)+len(doc.Services))
		for j := range doc.Tasks {
			weight += min(doc.Tasks[j].Count, stepWeight)
		}
		parent := tracectx.With(ctx, cmp.Or(doc.Traceparent, bus.Traceparent(msg.Header)))
		spanCtx, span := w.Tracer.Start(parent, "receive", trace.WithSpanKind(trace.SpanKindConsumer))
		if span.IsRecording() {
			span.SetAttributes(attribute.String("billet.pool", w.Pool), attribute.String("billet.client", m.Client),
				attribute.Int64("billet.submission", int64(msg.Seq)), attribute.Int("billet.tasks", len(doc.Tasks)))
			if err := m.Documents[i].Err; err != nil {
				span.SetStatus(codes.Error, err.Error())
			}
		}
		span.End()
		doc.Traceparent = tracectx.Of(spanCtx)
	}
	weight = max(weight, 1+len(msg.Data)/bytesPerWeight)
	return input{weight: weight, feed: func(s *core.State) { s.Submit(m) }}
}

func control(ctx context.Context, msg streams.Stored) input {
	m := core.Control{Seq: msg.Seq}
	kind, sender := naming.Sender(msg.Subject)
	if m.Sender = sender; kind == "report" {
		var reports protocol.Reports
		m.Err = protocol.Decode(msg.Data, &reports, &reports.Version)
		m.Reports, m.Replicas = reports.Reports, reports.Replicas
	} else {
		m.Trace = tracectx.Of(tracectx.With(ctx, bus.Traceparent(msg.Header)))
		m.Err = errors.Join(api.CheckClient(sender), protocol.Decode(msg.Data, &m.Request, &m.Request.Version))
		if m.Err == nil {
			m.Err = understood(msg.Data)
		}
	}
	return input{weight: len(m.Reports) + len(m.Replicas) + len(m.Request.Cancel), feed: func(s *core.State) { s.Control(m) }}
}

// understood refuses a request with a field from a later release, which would otherwise be passed over.
func understood(request []byte) error {
	if err := codec.UnmarshalStrict(request, new(protocol.Request)); err != nil {
		return fmt.Errorf("this worker does not know that request, so upgrade the schedulers first: %w", err)
	}
	return nil
}
