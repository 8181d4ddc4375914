package bench

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/pkg/api"
)

// latencyHosts is the size of the pool where no document gives one.
const latencyHosts = 100

// Latency describes a run in which single tasks arrive at a steady rate.
type Latency struct {
	Options
	// Document gives the hosts, the settings and the tasks. What it lacks is made up.
	Document         api.Document
	Tasks, PerSecond int
}

// Latencies is the result of a Latency run: the times from a call of Submit to the
// task's `assigned` event at a JetStream subscriber.
type Latencies struct {
	P50     float64 `json:"p50_ms"`
	P99     float64 `json:"p99_ms"`
	Max     float64 `json:"max_ms"`
	Placed  int     `json:"placed"`
	Waiting int     `json:"waiting"`
	Hosts   int     `json:"hosts"`
	Cost
}

// RunLatency submits each task on time, whether or not earlier calls have returned. Agents
// report each start, and no task ends. It returns an error unless the result is verified.
func RunLatency(ctx context.Context, l Latency) (Latencies, error) {
	s, err := newDocumentRun(ctx, l.document(), l.Options, true)
	if err != nil {
		return Latencies{}, err
	}
	defer s.close()
	s.tasks = s.tasks[:min(len(s.tasks), l.Tasks)]
	var sent sync.Map
	var times []float64
	done := s.measure()
	s.running.Go(func() {
		began := time.Now()
		for i, task := range s.tasks {
			due := began.Add(time.Duration(i) * time.Second / time.Duration(l.PerSecond))
			if !wakeup.Sleep(s.ctx, time.Until(due)) {
				return
			}
			sent.Store(task.ID, time.Now())
			s.running.Go(func() {
				_, err := s.client.Submit(s.ctx, api.Document{Tasks: []api.Task{task}})
				s.failIf(err)
			})
		}
	})
	if err := s.follow(func(e *api.Event) {
		if at, ok := sent.Load(e.Task); ok {
			times = append(times, time.Since(at.(time.Time)).Seconds()*1000)
		}
	}); err != nil {
		return Latencies{}, err
	}
	result := Latencies{Placed: len(times), Waiting: len(s.tasks) - len(times), Hosts: len(s.hosts), Cost: done()}
	if len(times) == 0 {
		return result, errors.New("no task fits any host, so there is nothing to time")
	}
	slices.Sort(times)
	result.P50 = nearestRank(times, 50)
	result.P99 = nearestRank(times, 99)
	result.Max = nearestRank(times, 100)
	return result, s.verify()
}

func (l Latency) document() api.Document {
	doc := l.Document
	if len(doc.Hosts) == 0 {
		cores := api.Quantity(2*(l.Tasks/latencyHosts+1)) * api.Core
		for i := range latencyHosts {
			doc.Hosts = append(doc.Hosts, api.Host{
				ID:       "host-" + strconv.Itoa(i),
				Capacity: api.Resources{api.CPU: cores, api.Memory: 1 << 40},
			})
		}
	}
	if len(doc.Tasks) == 0 {
		doc.Tasks = make([]api.Task, l.Tasks)
	}
	return doc
}

// nearestRank is the least of the sorted values that so many percent do not exceed.
func nearestRank(sorted []float64, percent int) float64 {
	return sorted[(len(sorted)*percent+99)/100-1]
}
