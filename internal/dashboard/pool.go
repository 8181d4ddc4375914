package dashboard

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace/noop"

	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
)

const (
	// readerName is the client that the dashboard asks as, except for output.
	readerName = "dashboard"
	// pingLimit is shorter than a client's patience, so that a page soon says what is wrong.
	pingLimit = 3 * time.Second
	readLimit = 30 * time.Second
)

// pool is the dashboard's way to one pool, which all viewers share.
type pool struct {
	*Dashboard
	name string
	// root leads from this pool's pages to the dashboard's root.
	root string

	pings      memo[*client.Client]
	readings   memo[any]
	renderings memo[rendering]
	budget     budget
	// turn lets one reading run at a time.
	turn    sync.Mutex
	outputs outputs

	mu     sync.Mutex
	reader *client.Client
}

func (p *pool) connect(ctx context.Context, name string) (*client.Client, error) {
	return client.Connect(ctx, client.Config{
		Server: p.cfg.Login.Server, Access: bus.Access{Alone: true}, Options: p.cfg.Login.Options,
		Pool: p.name, Name: name, TracerProvider: noop.NewTracerProvider(),
	})
}

// answering returns a client that a worker has just answered.
func (p *pool) answering() (*client.Client, error) {
	return p.pings.get("", minPeriod, func() (*client.Client, error) {
		ctx, cancel := context.WithTimeout(p.ctx, pingLimit)
		defer cancel()
		c, err := p.dial(ctx)
		if err == nil {
			if err = c.Ping(ctx); err != nil {
				// Dialling again tells a missing server from a missing worker.
				p.hangUp()
			}
		}
		return c, err
	})
}

func (p *pool) dial(ctx context.Context) (_ *client.Client, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err = ctx.Err(); err == nil && p.reader == nil {
		p.reader, err = p.connect(ctx, readerName)
	}
	return p.reader, err
}

func (p *pool) hangUp() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reader != nil {
		p.reader.Close()
		p.reader = nil
	}
}

// read returns a recent answer to the question that key names. Viewers share the
// result, so none may change it.
func read[T any](p *pool, key string, ask func(context.Context, *client.Client) (T, error)) (T, error) {
	value, err := p.readings.get(key, p.budget.want(key), func() (any, error) {
		// Pinging on both sides of the wait keeps an outage from costing each in the line its own timeout.
		if _, err := p.answering(); err != nil {
			return nil, err
		}
		p.turn.Lock()
		defer p.turn.Unlock()
		c, err := p.answering()
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(p.ctx, readLimit)
		defer cancel()
		began := time.Now()
		value, err := ask(ctx, c)
		if err == nil {
			p.budget.spent(key, time.Since(began))
		}
		return value, err
	})
	typed, _ := value.(T)
	return typed, err
}

// trouble words a failure to read for someone who has only the browser.
func (p *pool) trouble(err error) string {
	switch {
	case errors.Is(err, client.ErrNoServer):
		return fmt.Sprintf("Pool %s does not answer: NATS cannot be reached at %s.", p.name, transport.Redacted(p.cfg.Login.Server))
	case errors.Is(err, client.ErrNoWorker), errors.Is(err, context.DeadlineExceeded):
		return fmt.Sprintf("Pool %s does not answer: none of its workers replies. One may be starting or taking over.", p.name)
	}
	return fmt.Sprintf("Pool %s cannot be read: %v.", p.name, err)
}
