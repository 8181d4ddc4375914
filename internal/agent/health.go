package agent

import (
	"context"
	"errors"
	"sync/atomic"

	"go.opentelemetry.io/otel/metric"
)

// Health tells other goroutines an agent's state. The zero value is ready to use.
type Health struct {
	joined, refused atomic.Bool
	tasks, replicas atomic.Int64
}

// Ready returns nil while the agent is connected and has its orders from the pool.
func (h *Health) Ready() error {
	switch {
	case h.refused.Load():
		return errors.New("the pool refuses this host")
	case !h.joined.Load():
		return errors.New("the agent is waiting for NATS or for a worker")
	}
	return nil
}

func (a *agent) noteHealth() {
	a.Health.joined.Store(a.link.Joined())
	a.Health.refused.Store(a.link.Refused())
	a.Health.tasks.Store(int64(a.reconciler.Running()))
	a.Health.replicas.Store(int64(a.reconciler.Replicas.Running()))
}

// Observe adds the agent's gauges to a meter.
func (h *Health) Observe(meter metric.Meter) error {
	gauge := func(name, help string, read func() int64) error {
		_, err := meter.Int64ObservableGauge("billet.agent."+name, metric.WithDescription(help),
			metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
				o.Observe(read())
				return nil
			}))
		return err
	}
	return errors.Join(
		gauge("tasks", "Tasks that this host runs.", h.tasks.Load),
		gauge("replicas", "Replicas that this host runs.", h.replicas.Load),
		gauge("ready", "1 while the agent has its orders from the pool, else 0.", func() int64 {
			if h.Ready() != nil {
				return 0
			}
			return 1
		}),
	)
}
