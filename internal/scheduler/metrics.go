package scheduler

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/billet-sched/billet/pkg/api"
)

// meters records what one pool's writer does.
type meters struct {
	pool            attribute.KeyValue
	ofPool          metric.MeasurementOption
	ofKind          map[api.EventKind]metric.MeasurementOption
	events, dropped metric.Int64Counter
	decide, commit  metric.Float64Histogram
}

func newMeters(ctx context.Context, meter metric.Meter, pool string) (*meters, error) {
	m := &meters{pool: attribute.String("pool", pool), ofKind: map[api.EventKind]metric.MeasurementOption{}}
	m.ofPool = metric.WithAttributes(m.pool)
	// The buckets run from a sync on a fast disk to an election, in seconds.
	stepBuckets := metric.WithExplicitBucketBoundaries(.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10)
	var errs [4]error
	m.events, errs[0] = meter.Int64Counter("billet.events", metric.WithDescription("Events that this worker has committed."))
	m.dropped, errs[1] = meter.Int64Counter("billet.activity.dropped",
		metric.WithDescription("Activity records that were not published."))
	m.decide, errs[2] = meter.Float64Histogram("billet.decide.duration", metric.WithUnit("s"), stepBuckets,
		metric.WithDescription("Time to decide the changes of one commit."))
	m.commit, errs[3] = meter.Float64Histogram("billet.commit.duration", metric.WithUnit("s"), stepBuckets,
		metric.WithDescription("Time for NATS to store one commit."))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	// Prometheus sees no increase in a counter's first value.
	m.dropped.Add(ctx, 0, m.ofPool)
	for _, kind := range []api.EventKind{
		api.EventRejected, api.EventAssigned, api.EventRetrying, api.EventSucceeded,
		api.EventFailed, api.EventLost, api.EventHostLost, api.EventPoolRewound,
	} {
		m.count(ctx, kind, 0)
	}
	return m, nil
}

func (m *meters) committed(ctx context.Context, events []api.Event, began, decided time.Time) {
	m.decide.Record(ctx, decided.Sub(began).Seconds(), m.ofPool)
	m.commit.Record(ctx, time.Since(decided).Seconds(), m.ofPool)
	// Events come in runs of one kind, and each run is counted at once.
	for len(events) > 0 {
		kind := events[0].Kind
		n := 1
		for n < len(events) && events[n].Kind == kind {
			n++
		}
		m.count(ctx, kind, n)
		events = events[n:]
	}
}

func (m *meters) count(ctx context.Context, kind api.EventKind, n int) {
	if m.ofKind[kind] == nil {
		m.ofKind[kind] = metric.WithAttributes(m.pool, attribute.String("kind", string(kind)))
	}
	m.events.Add(ctx, int64(n), m.ofKind[kind])
}

func (m *meters) drop(records int) { m.dropped.Add(context.Background(), int64(records), m.ofPool) }
