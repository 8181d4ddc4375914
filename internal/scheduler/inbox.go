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

// readInbox decodes one of the two inbox streams, submissions or control, outside the loop.
// It begins with the message that follows the sequence after.
func (w *writer) readInbox(
	ctx context.Context, stream bus.Stream, after uint64,
	to chan<- input, decode func(context.Context, streams.Stored) input,
) error {
	// The ledger notes when the last decided message was stored. The loop owns w.head,
	// so this pointer is used only in feed, which the loop calls.
	lastDecided := &w.head.Decided.Submissions
	if stream == bus.Control {
		lastDecided = &w.head.Decided.Control
	}
	for msg, err := range w.store.Tail(ctx, stream, after+1) {
		if err != nil {
			return err
		}
		if msg.Seq != after+1 {
			// The gap is no loss if a successor has decided and trimmed those messages.
			if err := w.compactor.checkStillWriter(ctx); err != nil {
				return err
			}
			w.Log.Error().Uint64("from", after+1).Uint64("to", msg.Seq-1).Str("stream", string(stream)).
				Msg("messages are missing from the inbox, which was purged or damaged before they were decided")
		}
		after = msg.Seq
		in := decode(ctx, msg)
		storedAt := msg.Time.UnixNano()
		feed := func(s *core.State) {
			*lastDecided = storedAt
			in.feed(s)
		}
		if !send(ctx, to, input{weight: in.weight, feed: feed}) {
			break
		}
	}
	return ctx.Err()
}

// decodeSubmission never fails: whatever is wrong with a message is the core's to reject.
func (w *writer) decodeSubmission(ctx context.Context, msg streams.Stored) input {
	_, client := naming.Sender(msg.Subject)
	m := core.Submission{Seq: msg.Seq, Client: client, Stored: streams.FirstStored(msg)}
	err := api.CheckClient(client)
	if err == nil {
		m.Documents, err = api.ReadMessage(msg.Data, bus.EncodingOf(msg.Header))
	}
	if err != nil {
		m.Documents = []api.Decoded{{Err: err}}
	}
	weight := 0
	for i := range m.Documents {
		decoded := &m.Documents[i]
		weight += documentWeight(&decoded.Document)
		decoded.Document.Traceparent = w.traceReceive(ctx, msg, client, decoded)
	}
	weight = max(weight, 1+len(msg.Data)/bytesPerWeight)
	manifests := storedInputs(m.Documents)
	if len(manifests) == 0 {
		return input{weight: weight, feed: func(s *core.State) { s.Submit(m) }}
	}
	for _, manifest := range manifests {
		w.files.LookUpInputs(ctx, manifest)
	}
	return input{weight: weight, feed: func(s *core.State) {
		w.holdInputs(s, m)
		s.Submit(m)
	}}
}

func documentWeight(doc *api.Document) int {
	weight := max(1, len(doc.Tasks)+len(doc.Services))
	for i := range doc.Tasks {
		weight += min(doc.Tasks[i].Count, stepWeight)
	}
	return weight
}

// traceReceive records a document's "receive" span, and returns the traceparent for what follows from it.
func (w *writer) traceReceive(ctx context.Context, msg streams.Stored, client string, decoded *api.Decoded) string {
	parent := cmp.Or(decoded.Document.Traceparent, bus.Traceparent(msg.Header))
	ctx, span := w.Tracer.Start(tracectx.With(ctx, parent), "receive", trace.WithSpanKind(trace.SpanKindConsumer))
	defer span.End()
	if span.IsRecording() {
		span.SetAttributes(
			attribute.String("billet.pool", w.Pool),
			attribute.String("billet.client", client),
			attribute.Int64("billet.submission", int64(msg.Seq)),
			attribute.Int("billet.tasks", len(decoded.Document.Tasks)),
		)
		if decoded.Err != nil {
			span.SetStatus(codes.Error, decoded.Err.Error())
		}
	}
	return tracectx.Of(ctx)
}

// decodeControl reads an agent's reports or a client's request. Like decodeSubmission, it never fails.
func (w *writer) decodeControl(ctx context.Context, msg streams.Stored) input {
	kind, sender := naming.Sender(msg.Subject)
	m := core.Control{Seq: msg.Seq, Sender: sender}
	if kind == "report" {
		var reports protocol.Reports
		m.Err = protocol.Decode(msg.Data, &reports, &reports.Version)
		m.Reports = reports.Reports
		m.Replicas = reports.Replicas
		for i := range m.Reports {
			w.files.LookUpOutputs(ctx, m.Reports[i].Outputs, sender, m.Reports[i].Key)
		}
	} else {
		m.Trace = tracectx.Of(tracectx.With(ctx, bus.Traceparent(msg.Header)))
		m.Err = errors.Join(api.CheckClient(sender), protocol.Decode(msg.Data, &m.Request, &m.Request.Version))
		if m.Err == nil {
			m.Err = checkKnownFields(msg.Data)
		}
		if m.Err == nil && m.Request.Announce {
			w.files.Announce(sender)
		}
	}
	weight := len(m.Reports) + len(m.Replicas) + len(m.Request.Cancel)
	return input{weight: weight, feed: func(s *core.State) {
		w.holdOutputs(s, sender, m.Reports)
		s.Control(m)
	}}
}

// checkKnownFields refuses a request with a field from a later release, which would otherwise be ignored.
func checkKnownFields(request []byte) error {
	if err := codec.UnmarshalStrict(request, new(protocol.ControlRequest)); err != nil {
		return fmt.Errorf("this worker does not know that request, so upgrade the schedulers first: %w", err)
	}
	return nil
}
