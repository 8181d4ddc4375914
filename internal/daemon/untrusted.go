package daemon

import (
	"errors"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/platform/peer"
)

// LogUntrustedServer logs the first time that reconnecting finds another user's server.
// The program goes on waiting for its own.
func LogUntrustedServer(log zerolog.Logger) nats.Option {
	var once sync.Once
	return func(o *nats.Options) error {
		next := o.ReconnectErrCB
		o.ReconnectErrCB = func(nc *nats.Conn, err error) {
			if errors.Is(err, peer.ErrUntrusted) {
				once.Do(func() { log.Error().Err(err).Msg("not connecting") })
			}
			if next != nil {
				next(nc, err)
			}
		}
		return nil
	}
}
