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
	// pingTimeout is shorter than a client's timeout, so that a page soon says what is wrong.
	pingTimeout  = 3 * time.Second
	queryTimeout = 30 * time.Second
)

// pool is the dashboard's connection to one pool, and its caches. All viewers share it.
type pool struct {
	*Dashboard
	name string
	// root is the relative path from this pool's pages to the dashboard's root.
	root string

	pings      cache[*client.Client]
	answers    cache[any]
	renderings cache[rendering]
	budget     budget
	// queryMu lets one query run at a time.
	queryMu sync.Mutex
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

// liveClient returns a client that a worker has just answered.
func (p *pool) liveClient() (*client.Client, error) {
	return p.pings.get("", minPeriod, func() (*client.Client, error) {
		ctx, cancel := context.WithTimeout(p.ctx, pingTimeout)
		defer cancel()
		c, err := p.dial(ctx)
		if err == nil {
			err = c.Ping(ctx)
			if err != nil {
				// Dialling again tells a missing server from a missing worker.
				p.disconnect()
			}
		}
		return c, err
	})
}

func (p *pool) dial(ctx context.Context) (_ *client.Client, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	err = ctx.Err()
	if err == nil && p.reader == nil {
		p.reader, err = p.connect(ctx, readerName)
	}
	return p.reader, err
}

func (p *pool) disconnect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reader != nil {
		p.reader.Close()
		p.reader = nil
	}
}

// read returns a recent answer to the query that key names. Viewers share the
// result, so none may change it.
func read[T any](p *pool, key string, ask func(context.Context, *client.Client) (T, error)) (T, error) {
	value, err := p.answers.get(key, p.budget.want(key), func() (any, error) {
		// Ping before and after waiting for queryMu. The result of a ping is shared, so in an
		// outage the waiting queries fail together rather than each after its own timeout.
		if _, err := p.liveClient(); err != nil {
			return nil, err
		}
		p.queryMu.Lock()
		defer p.queryMu.Unlock()
		c, err := p.liveClient()
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(p.ctx, queryTimeout)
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

// describeError explains a failed query to someone who has only the browser.
func (p *pool) describeError(err error) string {
	switch {
	case errors.Is(err, client.ErrNoServer):
		return fmt.Sprintf("Pool %s does not answer: NATS cannot be reached at %s.", p.name, transport.Redacted(p.cfg.Login.Server))
	case errors.Is(err, client.ErrNoWorker), errors.Is(err, context.DeadlineExceeded):
		return fmt.Sprintf("Pool %s does not answer: none of its workers replies. One may be starting or taking over.", p.name)
	}
	return fmt.Sprintf("Pool %s cannot be read: %v.", p.name, err)
}
