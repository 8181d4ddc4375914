package schedulercmd

import (
	"net/http"

	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/dashboard"
	"github.com/billet-sched/billet/pkg/bus"
)

// dashboard shows the worker's pools. It does not wait for NATS.
func (o *options) dashboard(login bus.Login, hasToken bool, log zerolog.Logger) (pages http.Handler, stop func()) {
	d := dashboard.New(dashboard.Config{Login: login, Pools: o.worker.config().Names, HasToken: hasToken, Log: log})
	return d, d.Close
}
