package bench

import (
	"context"
	"fmt"
	"os/exec"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// Tasks is the result of running real processes on one host.
type Tasks struct {
	// PerSecond is Tasks over Seconds, the time from the submission to the last
	// `succeeded` event at a JetStream subscriber.
	PerSecond float64 `json:"per_second"`
	Tasks     int     `json:"tasks"`
	Seconds   float64 `json:"seconds"`
	AtOnce    int     `json:"at_once"`
	// Peak is the most tasks that the host held at a time.
	Peak    int    `json:"peak"`
	Command string `json:"command"`
	// Cgroups says whether the agent had the rights to enforce requests.
	Cgroups bool `json:"cgroups"`
	// Sandboxes says whether the tasks ran in one.
	Sandboxes bool `json:"sandboxes"`
	// Cost has the agent in Load, and neither its supervisor nor the tasks.
	Cost Cost `json:"cost"`
}

// RunTasks submits one array of `true` to a real agent with room for atOnce of them.
// It returns an error unless each succeeded once. The program must have called supervisor.Main.
func RunTasks(ctx context.Context, tasks, atOnce int, opts Options) (Tasks, error) {
	result := Tasks{Tasks: tasks, AtOnce: atOnce}
	var err error
	result.Command, err = exec.LookPath("true")
	if err != nil {
		return result, fmt.Errorf("find the command to run: %w", err)
	}
	doc := api.Document{Tasks: []api.Task{{ID: "true", Command: []string{result.Command}, Count: tasks}}}
	if err := doc.Validate(api.ForSubmit); err != nil {
		return result, err
	}
	r, err := newHostHarness(ctx, opts, atOnce)
	if err != nil {
		return result, err
	}
	defer r.close()
	result.Cgroups = r.cgroups
	// A worker that has just started holds its first placements back.
	check := newEventChecker(atOnce)
	if err := r.warmUp(r.events, check, result.Command); err != nil {
		return result, r.rootCause(err)
	}
	result.Sandboxes, err = r.hasSandboxes(check)
	if err != nil {
		return result, r.rootCause(err)
	}

	r.progressf("running %d tasks, %d at a time", tasks, atOnce)
	cost := r.measure()
	began := time.Now()
	if _, err := r.client.Submit(r.ctx, doc); err != nil {
		return result, r.rootCause(err)
	}
	if err := check.await(r.events, tasks); err != nil {
		return result, r.rootCause(err)
	}
	result.Seconds = time.Since(began).Seconds()
	result.Cost = cost()
	result.Peak = check.peak
	result.PerSecond = float64(tasks) / result.Seconds

	array, err := r.client.Status(r.ctx, doc.Tasks[0].ID)
	if err != nil {
		return result, r.rootCause(err)
	}
	if array.Counts[api.Succeeded] != tasks {
		return result, fmt.Errorf("the result is wrong: the pool counts %v, and its events tell of %d successes", array.Counts, tasks)
	}
	return result, nil
}

// warmUp runs one task, so that what is timed meets a pool that is up.
func (r *harness) warmUp(events *subscriber, check *eventChecker, command string) error {
	if _, err := r.client.Submit(r.ctx, api.Document{Tasks: []api.Task{{ID: "first", Command: []string{command}}}}); err != nil {
		return err
	}
	return check.await(events, 1)
}
