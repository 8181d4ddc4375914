package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-sched/billet/internal/platform/peer"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/telemetry/tracectx"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// idLength gives 60 random bits, enough for any number of tasks that a pool keeps.
const idLength = 12

// perByte is the time allowed for sending and syncing a large message: 1 MB a second.
const perByte = time.Microsecond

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
// An invalid document gives an api.Faults, and one that the worker refuses a
// *RejectedError. After any error, nothing was queued unless the error matches
// ErrStored or ErrUnconfirmed. With those two, the receipt holds the ids.
//
// Concurrent calls share messages, and each keeps its own trace and result. A call
// that has no company is sent at once. A shared message goes on being sent while any of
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
	// The trace goes in the document, since a header would stand for all that share the message.
	doc.Traceparent = tracectx.Of(tracectx.With(ctx, doc.Traceparent))
	msg, err := bus.NewMessage(c.pool.Submit(c.name), doc, api.MessagePack, "")
	if err != nil {
		return Receipt{}, err
	}
	if size, limit := int64(msg.Size()-len(msg.Subject)), c.nc.MaxPayload(); size > limit {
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
	switch receipt.Sequence, receipt.Document, err = c.deliver(ctx, msg); {
	case err == nil:
		return receipt, nil
	case errors.Is(err, ErrUnconfirmed):
		return receipt, fmt.Errorf("the document may or may not have been stored, and submitting it again under the same ids is safe: %w", err)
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
	err := c.control(ctx, protocol.Request{Cancel: ids}, "cancellation", "nothing was cancelled")
	if isRejection(err) && c.anyUnknown(ctx, ids) {
		return errorOf(err.Error(), err, ErrNotFound)
	}
	return err
}

// anyUnknown finds out what a rejection, which has only words, cannot be asked.
func (c *Client) anyUnknown(ctx context.Context, ids []string) bool {
	for _, id := range ids {
		if _, err := c.Status(ctx, id); err != nil {
			return errors.Is(err, ErrNotFound)
		}
	}
	return false
}

// store puts a message in the pool's inbox and returns its sequence. It sends the
// message again while the outcome is unknown, so a repeat must be harmless.
func (c *Client) store(ctx context.Context, msg *nats.Msg) (uint64, error) {
	return c.storeSince(ctx, msg, time.Now())
}

// storeSince counts a silence from an earlier time.
func (c *Client) storeSince(ctx context.Context, msg *nats.Msg, since time.Time) (uint64, error) {
	var retry backoff
	var unsure bool
	for {
		if err := ctx.Err(); err != nil {
			return 0, unconfirmedIf(unsure, err)
		}
		reply, err := c.request(ctx, msg, replyTimeout+time.Duration(len(msg.Data))*perByte)
		if err == nil {
			seq, err := transport.Acknowledgement(reply)
			return seq, unconfirmedIf(unsure, c.explainFull(msg.Subject, err))
		}
		unsure = unsure || mayHaveArrived(err)
		if !isOutage(err) || time.Since(since) > c.outageLimit() {
			if errors.Is(err, nats.ErrTimeout) {
				err = c.explainSilence(ctx, err)
			}
			return 0, unconfirmedIf(unsure, err)
		}
		if err := retry.pause(ctx); err != nil {
			return 0, unconfirmedIf(unsure, err)
		}
	}
}

// explainSilence asks a worker why the inbox does not answer, as it does not once the
// server has failed to write.
func (c *Client) explainSilence(ctx context.Context, silence error) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout/2)
	defer cancel()
	if err := c.Ping(ctx); errors.Is(err, ErrFull) {
		return err
	} else if err == nil {
		return errorOf("a worker answers, but the NATS server does not acknowledge: see its log, since its disk may be full", silence)
	}
	return silence
}

func mayHaveArrived(err error) bool {
	return !slices.ContainsFunc([]error{
		nats.ErrNoResponders, nats.ErrReconnectBufExceeded, nats.ErrMaxPayload, nats.ErrPermissionViolation,
	}, func(unsent error) bool { return errors.Is(err, unsent) })
}

func unconfirmedIf(unsure bool, err error) error {
	if err == nil || !unsure {
		return err
	}
	return errorOf(err.Error(), err, ErrUnconfirmed)
}

// outcome waits for the decision on a stored message. The error is a
// *RejectedError, or matches ErrStored.
func (c *Client) outcome(ctx context.Context, of protocol.Cursor) error {
	c.stored(of)
	rejections, err := c.rejections(ctx, of)
	if len(rejections) > 0 {
		return &RejectedError{Sequence: max(of.Submissions, of.Control), Reason: rejections[0].Reason}
	}
	return err
}

// rejections waits for the decisions on a stored message's documents. The error matches ErrStored.
func (c *Client) rejections(ctx context.Context, of protocol.Cursor) ([]protocol.Rejection, error) {
	reply, err := call(ctx, c, protocol.OpOutcome, &protocol.OutcomeRequest{Of: of}, untilTimeout)
	if err != nil {
		return nil, errorOf(err.Error(), err, ErrStored)
	}
	return reply.Rejections, nil
}
