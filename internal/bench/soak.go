package bench

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

const (
	soakHosts, soakSlots = 100, 32
	// soakWindow bounds the tasks that have not ended, so that a slow machine is not overloaded.
	soakWindow  = 20_000
	soakSamples = 20
	// soakEvents is lower than the default, which a million tasks would not fill.
	soakEvents = 128 << 20
)

// Soak describes a run in which tasks arrive at a steady rate and end at once.
type Soak struct {
	Options
	Tasks, PerSecond int
}

// Sample is the server and the worker at one moment.
type Sample struct {
	Ended   int     `json:"ended"`
	Seconds float64 `json:"seconds"`
	// Heap is what is live after a collection. RSS is zero where there is no /proc.
	Heap int64 `json:"heap"`
	RSS  int64 `json:"rss"`
	Disk int64 `json:"disk"`
	// Restart is how many seconds a new worker took to read the pool, if that was measured.
	Restart float64 `json:"restart,omitempty"`
}

// RunSoak reports samples as it goes. It returns an error unless every task started
// once and succeeded, and the events came unbroken.
func RunSoak(ctx context.Context, soak Soak, report func(Sample)) error {
	r, err := newHarness(ctx, soak.Options, tuning{EventsBytes: soakEvents})
	if err != nil {
		return err
	}
	defer r.close()
	events, err := r.subscribe()
	if err != nil {
		return err
	}
	hosts := make([]api.Host, soakHosts)
	for i := range hosts {
		hosts[i] = api.Host{ID: "host-" + strconv.Itoa(i), Capacity: api.Resources{api.CPU: soakSlots * api.Core, api.Memory: 1 << 40}}
	}
	ran := make([]bool, soak.Tasks)
	if _, err := r.simulate(hosts, behaviour{finish: func(task string) error {
		n, _ := strconv.Atoi(strings.TrimPrefix(task, "task-"))
		if ran[n] {
			return fmt.Errorf("%s started twice", task)
		}
		ran[n] = true
		return nil
	}}); err != nil {
		return err
	}
	began := time.Now()
	open := make(chan struct{}, soakWindow)
	due := make(chan int, soakSamples)
	r.running.Go(func() { r.failIf(soak.submit(r, open)) })
	r.running.Go(func() {
		defer close(due)
		ended := 0
		sampled := 0
		r.failIf(events.until(func(e *api.Event) bool {
			if e.Kind == api.EventSucceeded {
				<-open
				ended++
				if ended*soakSamples >= (sampled+1)*soak.Tasks {
					sampled++
					due <- ended
				}
			} else if api.TaskState(e.Kind).Final() {
				r.fail(fmt.Errorf("%s ended as %s: %s", e.Task, e.Kind, e.Reason))
			}
			return ended == soak.Tasks
		}))
	})
	n := 0
	for ended := range due {
		sample := r.sample(ended, began)
		n++
		if n%(soakSamples/4) == 0 || ended == soak.Tasks {
			sample.Restart, err = r.coldStart()
			r.failIf(err)
		}
		report(sample)
	}
	return context.Cause(r.ctx)
}

func (s Soak) submit(r *harness, open chan<- struct{}) error {
	batch := min(s.Batch, soakWindow, max(1, s.PerSecond/10))
	ticker := time.NewTicker(max(time.Microsecond, time.Duration(batch)*time.Second/time.Duration(s.PerSecond)))
	defer ticker.Stop()
	for next := 0; next < s.Tasks; <-ticker.C {
		var doc api.Document
		for ; len(doc.Tasks) < batch && next < s.Tasks; next++ {
			select {
			case open <- struct{}{}:
			case <-r.ctx.Done():
				return nil
			}
			doc.Tasks = append(doc.Tasks, api.Task{
				ID:      "task-" + strconv.Itoa(next),
				Command: []string{"work", "--item", strconv.Itoa(next)},
			})
		}
		if err := r.submitUntilStored(doc); err != nil {
			return err
		}
	}
	return nil
}

func (r *harness) sample(ended int, began time.Time) Sample {
	s := Sample{Ended: ended, Seconds: time.Since(began).Seconds()}
	usage, err := r.ask(askHeap)
	r.failIf(err)
	s.Heap = usage.Heap
	s.RSS = usage.RSS
	// Files that the server removes meanwhile count for nothing.
	_ = filepath.WalkDir(r.dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				s.Disk += info.Size()
			}
		}
		return nil
	})
	return s
}

// coldStart times a second worker from its start until it has caught up and follows.
func (r *harness) coldStart() (float64, error) {
	n, err := r.startWorker()
	if err != nil {
		return 0, err
	}
	defer n.stop()
	at, err := n.await(following)
	if err != nil {
		return 0, err
	}
	return at.Sub(n.began).Seconds(), nil
}
