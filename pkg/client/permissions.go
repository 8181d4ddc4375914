package client

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
)

// denials ends the requests that the credentials do not allow. The server reports a permission
// violation as an error of the connection, so the request itself would only time out.
type denials struct {
	mu sync.Mutex
	// pending has the subject of each request in flight.
	pending map[*context.CancelCauseFunc]string
	// inboxDenied is set once the subscription to replies is denied. No request can then be answered.
	inboxDenied error
}

// listen is the last option of a connection, and keeps the handler that an earlier one set.
func (d *denials) listen(o *nats.Options) error {
	earlier := o.AsyncErrorCB
	o.AsyncErrorCB = func(nc *nats.Conn, sub *nats.Subscription, err error) {
		if errors.Is(err, nats.ErrPermissionViolation) {
			d.deny(err)
		}
		if earlier != nil {
			earlier(nc, sub, err)
		}
	}
	return nil
}

func (d *denials) deny(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if strings.Contains(err.Error(), "for Subscription to") {
		d.inboxDenied = err
	}
	for cancel, subject := range d.pending {
		if d.inboxDenied != nil || strings.Contains(err.Error(), strconv.Quote(subject)) {
			(*cancel)(err)
		}
	}
}

// watch returns a context whose cause is the denial of a message on subject, if one comes.
func (d *denials) watch(ctx context.Context, subject string) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pending == nil {
		d.pending = map[*context.CancelCauseFunc]string{}
	}
	d.pending[&cancel] = subject
	if d.inboxDenied != nil {
		cancel(d.inboxDenied)
	}
	return ctx, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.pending, &cancel)
		cancel(nil)
	}
}
