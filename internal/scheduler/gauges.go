package scheduler

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/pkg/api"
)

// censusLimit is how long a scrape waits for the writer's loop.
const censusLimit = 3 * time.Second

var gaugeHelp = map[string]string{
	"writer":             "1 while this worker writes the pool, else 0.",
	"writer.stalled":     "1 if the writer's loop did not answer this scrape, else 0.",
	"tasks":              "Tasks that are pending, or active: assigned or running.",
	"longest_wait":       "Seconds for which the longest-waiting task at the head of a line has waited.",
	"hosts":              "Hosts in each state.",
	"resource.capacity":  "What the hosts that are not lost offer, in cores, bytes or devices.",
	"resource.used":      "What their tasks and replicas have asked for.",
	"queue.tasks":        "Active, reserved and waiting tasks in a queue and those beneath it.",
	"queue.share":        "A queue's use over its guarantee.",
	"service.replicas":   "A service's wanted, placed, ready and moving replicas.",
	"service.leaderless": "Partitions in which no ready replica has the top role.",
	"service.waiting":    "Partitions that wait for a copy of their data to come back.",
}

var hostStates = []api.HostState{
	api.HostUp, api.HostOverloaded, api.HostPaused, api.HostQuarantined, api.HostDraining, api.HostDrained, api.HostDisabled, api.HostLost,
}

// gauge reports one value. Labels come as names and values in turn.
type gauge func(name string, value float64, labels ...string)

// observe has each scrape report how a pool stands, until the registration ends.
func observe(meter metric.Meter, pool string, standing *standing) (metric.Registration, error) {
	instruments := map[string]metric.Float64ObservableGauge{}
	var all []metric.Observable
	var faults []error
	for name, help := range gaugeHelp {
		options := []metric.Float64ObservableGaugeOption{metric.WithDescription(help)}
		if name == "longest_wait" {
			options = append(options, metric.WithUnit("s"))
		}
		instrument, err := meter.Float64ObservableGauge("billet."+name, options...)
		instruments[name], all, faults = instrument, append(all, instrument), append(faults, err)
	}
	if err := errors.Join(faults...); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		standing.report(ctx, func(name string, value float64, labels ...string) {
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
func (s *standing) report(ctx context.Context, set gauge) {
	if !s.writing.Load() {
		set("writer", 0)
		return
	}
	set("writer", 1)
	ctx, cancel := context.WithTimeout(ctx, censusLimit)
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
	for _, state := range hostStates {
		set("hosts", float64(c.Hosts[state]), "state", string(state))
	}
	for name, capacity := range c.Capacity {
		one := 1.0
		if name == api.CPU || name == api.GPU {
			one = 1000
		}
		set("resource.capacity", float64(capacity)/one, "resource", name)
		set("resource.used", float64(c.Used[name])/one, "resource", name)
	}
	for _, q := range c.Queues {
		for state, tasks := range map[string]int{"active": q.Active.Tasks, "reserved": q.Reserved.Tasks, "waiting": q.Waiting.Tasks} {
			set("queue.tasks", float64(tasks), "queue", q.Path, "state", state)
		}
		if q.Share != nil {
			set("queue.share", *q.Share, "queue", q.Path)
		}
	}
	for _, v := range c.Services {
		for state, replicas := range map[string]int{"wanted": v.Wanted, "placed": v.Placed, "ready": v.Ready, "moving": v.Moving} {
			set("service.replicas", float64(replicas), "service", v.Name, "state", state)
		}
		set("service.leaderless", float64(v.Leaderless), "service", v.Name)
		set("service.waiting", float64(v.Waiting), "service", v.Name)
	}
}
