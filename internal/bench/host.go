package bench

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	realagent "github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// realHost names the one host of the workloads that start processes.
const realHost = "bench"

// hostHarness is a harness with one real agent.
type hostHarness struct {
	*harness
	events *subscriber
	// cgroups says whether tasks get cgroups.
	cgroups bool
}

// newHostHarness returns once a host of so many cores is up.
func newHostHarness(ctx context.Context, opts Options, cores int) (hostHarness, error) {
	r, err := newHarness(ctx, opts, tuning{})
	if err != nil {
		return hostHarness{}, err
	}
	h := hostHarness{harness: r}
	h.events, err = r.subscribe()
	if err == nil {
		h.cgroups, err = r.runAgent(h.events, cores)
	}
	if err != nil {
		defer r.close()
		return hostHarness{}, r.rootCause(err)
	}
	return h, nil
}

// runAgent offers this machine as a host of so many cores, through a real agent in this
// process, and returns once the host is up. It reports whether tasks get cgroups.
func (r *harness) runAgent(events *subscriber, cores int) (cgroups bool, err error) {
	r.progressf("starting an agent")
	nc, err := r.connect(bus.AsHost(realHost))
	if err != nil {
		return false, err
	}
	cfg := realagent.Config{
		Conn: nc, Pool: string(r.pool), DataDir: filepath.Join(r.dir, "agent"), Log: r.opts.Log, StopTasks: true,
		TrustedUsers: r.opts.trustedUsers,
		// A desktop's memory is often nearly full, and there is no other host to turn to.
		Host: api.Host{ID: realHost, Capacity: api.Resources{api.CPU: api.Quantity(cores) * api.Core}, MemoryThreshold: 100},
	}
	if os.Geteuid() == 0 {
		cfg.User = cmp.Or(r.opts.taskUser, "root")
		// That user must pass through to the tasks' directories.
		if err := os.Chmod(r.dir, 0o711); err != nil {
			return false, err
		}
	}
	_, unenforced := cgroup.Own().Prepare()
	cgroups = unenforced == nil
	r.running.Go(func() {
		if err := realagent.Run(r.ctx, cfg); err != nil {
			r.fail(fmt.Errorf("the agent failed: %w", err))
		}
	})
	if err := events.until(func(e *api.Event) bool { return e.Kind == api.EventHostUp }); err != nil {
		return false, fmt.Errorf("wait for the host: %w", err)
	}
	return cgroups, context.Cause(r.ctx)
}

// eventChecker follows the events of tasks on the real host, each of which must be
// assigned, start and succeed, once and in that order.
type eventChecker struct {
	slots int
	// last is each task's latest event.
	last                    map[string]api.EventKind
	active, peak, succeeded int
}

func newEventChecker(slots int) *eventChecker {
	return &eventChecker{slots: slots, last: map[string]api.EventKind{}}
}

func (a *eventChecker) take(e *api.Event) error {
	var after api.EventKind
	switch e.Kind { //nolint:exhaustive // Nothing else may happen in these runs.
	case api.EventQueued, api.EventReserved, api.EventUnreserved:
		return nil
	case api.EventAssigned:
		a.active++
		a.peak = max(a.peak, a.active)
	case api.EventStarted:
		after = api.EventAssigned
	case api.EventSucceeded:
		after = api.EventStarted
		a.active--
		a.succeeded++
	default:
		return fmt.Errorf("unexpected %s event: %s", e.Kind, cmp.Or(e.Task, e.Host)+" "+e.Reason)
	}
	before := a.last[e.Task]
	a.last[e.Task] = e.Kind
	switch {
	case before != after || e.Attempt != 1:
		return fmt.Errorf("task %s: %s, in attempt %d, came after %s", e.Task, e.Kind, e.Attempt, cmp.Or(before, "nothing"))
	case a.active > a.slots:
		return fmt.Errorf("%d tasks were on a host with room for %d", a.active, a.slots)
	}
	return nil
}

// await reads events until so many more tasks have succeeded.
func (a *eventChecker) await(events *subscriber, tasks int) error {
	var wrong error
	before := a.succeeded
	err := events.until(func(e *api.Event) bool {
		wrong = a.take(e)
		if e.Kind == api.EventSucceeded {
			events.harness.throttledProgressf("%d of %d tasks have succeeded", a.succeeded-before, tasks)
		}
		return wrong != nil || a.succeeded-before == tasks
	})
	if wrong != nil {
		return fmt.Errorf("the result is wrong: %w", wrong)
	}
	return err
}
