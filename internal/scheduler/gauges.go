package scheduler

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/pkg/api"
)

// censusTimeout is how long a scrape waits for the writer's loop.
const censusTimeout = 3 * time.Second

// gaugeHelp describes each gauge, by its name without the prefix.
func gaugeHelp() map[string]string {
	return map[string]string{
		"writer":             "1 while this worker writes the pool, else 0.",
		"writer.stalled":     "1 if the writer's loop did not answer this scrape, else 0.",
		"tasks":              "Tasks that are pending, or active: assigned or running.",
		"longest_wait":       "The longest wait for a host or a queue, in seconds.",
		"hosts":              "Hosts in each state.",
		"resource.capacity":  "What the hosts that are not lost offer, in cores, bytes or devices.",
		"resource.used":      "What their tasks and replicas have asked for.",
		"queue.tasks":        "Active, reserved and waiting tasks in a queue and those beneath it.",
		"queue.share":        "A queue's use over its guarantee.",
		"service.replicas":   "A service's wanted, placed, ready and moving replicas.",
		"service.leaderless": "Partitions in which no ready replica has the top role.",
		"service.waiting":    "Partitions that wait for a copy of their data to come back.",
		"files.bytes":        "What the file store holds, in bytes.",
		"files.limit":        "The file store's limit in bytes, or 0 until it is first used.",
		"files.objects":      "The chunks and trees in the file store.",
	}
}

// gauge reports one value. Labels come as names and values in turn.
type gauge func(name string, value float64, labels ...string)

// registerGauges has each scrape report a pool's gauges, until the registration ends.
func registerGauges(meter metric.Meter, pool string, status *poolStatus) (metric.Registration, error) {
	instruments := map[string]metric.Float64ObservableGauge{}
	var all []metric.Observable
	for name, help := range gaugeHelp() {
		options := []metric.Float64ObservableGaugeOption{metric.WithDescription(help)}
		if name == "longest_wait" {
			options = append(options, metric.WithUnit("s"))
		}
		instrument, err := meter.Float64ObservableGauge("billet."+name, options...)
		if err != nil {
			return nil, err
		}
		instruments[name] = instrument
		all = append(all, instrument)
	}
	return meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		status.report(ctx, func(name string, value float64, labels ...string) {
			attributes := []attribute.KeyValue{attribute.String("pool", pool)}
			for i := 0; i < len(labels); i += 2 {
				attributes = append(attributes, attribute.String(labels[i], labels[i+1]))
			}
			o.ObserveFloat64(instruments[name], value, metric.WithAttributes(attributes...))
		})
		return nil
	}, all...)
}

// report leaves the pool's numbers to its writer, so that a sum over workers counts them once.
func (s *poolStatus) report(ctx context.Context, set gauge) {
	if !s.writing.Load() {
		set("writer", 0)
		return
	}
	set("writer", 1)
	if store := s.files.Load(); store != nil {
		usage := store.Usage()
		set("files.bytes", float64(usage.Bytes))
		set("files.limit", float64(usage.Limit))
		set("files.objects", float64(usage.Objects))
	}
	ctx, cancel := context.WithTimeout(ctx, censusTimeout)
	defer cancel()
	reply := make(chan core.Census, 1)
	if !send(ctx, s.census, reply) {
		set("writer.stalled", 1)
		return
	}
	set("writer.stalled", 0)
	reportCensus(<-reply, set)
}

func reportCensus(c core.Census, set gauge) {
	set("tasks", float64(c.Pending), "state", "pending")
	set("tasks", float64(c.Active), "state", "active")
	set("longest_wait", c.LongestWait.Seconds())
	for _, state := range []api.HostState{
		api.HostUp, api.HostOverloaded, api.HostPaused, api.HostQuarantined,
		api.HostDraining, api.HostDrained, api.HostDisabled, api.HostLost,
	} {
		set("hosts", float64(c.Hosts[state]), "state", string(state))
	}
	for name, capacity := range c.Capacity {
		unit := 1.0
		if name == api.CPU || name == api.GPU {
			unit = 1000
		}
		set("resource.capacity", float64(capacity)/unit, "resource", name)
		set("resource.used", float64(c.Used[name])/unit, "resource", name)
	}
	for _, q := range c.Queues {
		set("queue.tasks", float64(q.Active.Tasks), "queue", q.Path, "state", "active")
		set("queue.tasks", float64(q.Reserved.Tasks), "queue", q.Path, "state", "reserved")
		set("queue.tasks", float64(q.Waiting.Tasks), "queue", q.Path, "state", "waiting")
		if q.Share != nil {
			set("queue.share", *q.Share, "queue", q.Path)
		}
	}
	for _, v := range c.Services {
		set("service.replicas", float64(v.Wanted), "service", v.Name, "state", "wanted")
		set("service.replicas", float64(v.Placed), "service", v.Name, "state", "placed")
		set("service.replicas", float64(v.Ready), "service", v.Name, "state", "ready")
		set("service.replicas", float64(v.Moving), "service", v.Name, "state", "moving")
		set("service.leaderless", float64(v.Leaderless), "service", v.Name)
		set("service.waiting", float64(v.Waiting), "service", v.Name)
	}
}
