package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-sched/billet/internal/platform/peer"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/telemetry/tracectx"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// idLength gives 60 random bits, enough for any number of tasks that a pool keeps.
const idLength = 12

// Receipt names what a submission holds.
type Receipt struct {
	// IDs has each task's id, in the document's order.
	IDs []string `json:"ids"`
	// Services has each service's name, in the document's order.
	Services []string `json:"services,omitempty"`
	// Sequence is where the document is stored in the pool's inbox.
	Sequence uint64 `json:"sequence"`
	// Document is its place among those that share that message, from 0.
	Document int `json:"document,omitempty"`
}

// Submit sends a document, and returns once a worker has accepted it. Tasks
// without an id get one; doc itself is not changed. Services are created or updated.
//
// The files that inputs name are stored in the pool first, as far as it lacks them, and may
// change or go once Submit has returned.
//
// An invalid document gives an api.Faults, and one that the worker refuses a
// *RejectedError. After any error, nothing was queued unless the error matches
// ErrStored or ErrUnconfirmed. With those two, the receipt holds the ids.
//
// Concurrent calls share messages, and each keeps its own trace and result. A call
// on its own is sent at once. A shared message goes on being sent while any of
// its calls waits, so a document may arrive after its own call has given up.
func (c *Client) Submit(ctx context.Context, doc api.Document) (Receipt, error) {
	ctx, span := c.tracer.Start(ctx, "submit", trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(
		attribute.String("billet.pool", string(c.pool)), attribute.Int("billet.tasks", len(doc.Tasks)),
		attribute.Int("billet.services", len(doc.Services))))
	defer span.End()
	receipt, err := c.submit(ctx, doc)
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	return receipt, err
}

func (c *Client) submit(ctx context.Context, doc api.Document) (Receipt, error) {
	doc.Tasks = slices.Clone(doc.Tasks)
	receipt := Receipt{IDs: make([]string, len(doc.Tasks))}
	for i := range doc.Tasks {
		if doc.Tasks[i].ID == "" {
			doc.Tasks[i].ID = strings.ToLower(rand.Text()[:idLength])
		}
		receipt.IDs[i] = doc.Tasks[i].ID
	}
	for i := range doc.Services {
		receipt.Services = append(receipt.Services, doc.Services[i].Name)
	}
	if err := doc.Validate(api.ForSubmit); err != nil {
		return Receipt{}, err
	}
	if hasEnv(doc) {
		if err := peer.CheckSecret(c.nc, "the env"); err != nil {
			return Receipt{}, fmt.Errorf("nothing was submitted: %w", err)
		}
	}
	if hasLocalInputs(doc) {
		return c.submitWithFiles(ctx, doc, receipt)
	}
	return c.submitValid(ctx, doc, receipt)
}

// submitValid sends a document that is ready, and completes its receipt.
func (c *Client) submitValid(ctx context.Context, doc api.Document, receipt Receipt) (Receipt, error) {
	// The trace goes in the document, since a header would stand for all that share the message.
	doc.Traceparent = tracectx.Of(tracectx.With(ctx, doc.Traceparent))
	msg, err := bus.NewMessage(c.pool.Submit(c.name), doc, api.MessagePack, "")
	if err != nil {
		return Receipt{}, err
	}
	size := int64(msg.Size() - len(msg.Subject))
	if limit := c.nc.MaxPayload(); size > limit {
		return Receipt{}, errorOf(fmt.Sprintf("the document takes %d bytes, and the server accepts %d in one message: "+
			"split it into several documents, or raise the server's max_payload", size, limit), nats.ErrMaxPayload)
	}
	// JetStream stores a document whether or not a worker runs. Without this, a
	// user told "no worker" would leave behind work that starts at some later time.
	if !c.hasAnswered() {
		if err := c.Ping(ctx); err != nil {
			return Receipt{}, fmt.Errorf("nothing was submitted: %w", err)
		}
	}
	receipt.Sequence, receipt.Document, err = c.deliver(ctx, msg)
	switch {
	case err == nil:
		return receipt, nil
	case errors.Is(err, ErrUnconfirmed):
		return receipt, fmt.Errorf("the document may or may not have been stored, "+
			"and submitting it again under the same ids is safe: %w", err)
	case errors.Is(err, ErrStored):
		return receipt, fmt.Errorf("the document is stored and will run once a worker accepts it, so do not submit it again: %w", err)
	case isRejection(err):
		return Receipt{}, err
	}
	return Receipt{}, fmt.Errorf("nothing was submitted: %w", err)
}

func hasEnv(doc api.Document) bool {
	return slices.ContainsFunc(doc.Tasks, func(t api.Task) bool { return len(t.Env) > 0 }) ||
		slices.ContainsFunc(doc.Services, func(s api.Service) bool { return len(s.Env) > 0 })
}

// Cancel asks for tasks to be stopped, and returns once a worker has recorded
// that. A running task may take a moment more to end. One that has ended stays as
// it is. If any id is unknown nothing is cancelled, and the error matches ErrNotFound.
func (c *Client) Cancel(ctx context.Context, ids ...string) error {
	if len(ids) == 0 {
		return nil
	}
	return c.control(ctx, protocol.ControlRequest{Cancel: ids}, "cancellation", "nothing was cancelled")
}
