package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// Separation compares the tasks that a host runs each second, with sandboxes and without.
type Separation struct {
	// Ratio is the median, over the rounds, of Separated over Trusted.
	Ratio float64 `json:"ratio"`
	// Separated and Trusted have a rate for each round.
	Separated []float64 `json:"separated_per_second"`
	Trusted   []float64 `json:"trusted_per_second"`
	// Cgroups says whether the agent had the rights to enforce requests.
	Cgroups bool `json:"cgroups"`
}

// RunSeparation calls RunTasks twice in each round, as by default and as with --trusted-users.
// It returns an error unless only the first has sandboxes.
func RunSeparation(ctx context.Context, tasks, atOnce, rounds int, opts Options) (Separation, error) {
	var result Separation
	var ratios []float64
	// Sandboxes do less for tasks that run as root, which they cannot hold.
	opts.taskUser = "nobody"
	for round := range rounds {
		// Each goes first in every other round, so a machine that is slowing down favours neither.
		for _, trusted := range []bool{round%2 == 0, round%2 != 0} {
			opts.trustedUsers = trusted
			run, err := RunTasks(ctx, tasks, atOnce, opts)
			switch {
			case err != nil:
				return result, err
			case trusted && run.Sandboxes:
				return result, errors.New("the result is wrong: tasks had a sandbox although their users trust each other")
			case trusted:
				result.Trusted = append(result.Trusted, run.PerSecond)
			case !run.Sandboxes:
				return result, errors.New("this machine has no means to keep owners apart, so there is nothing to compare")
			default:
				result.Separated = append(result.Separated, run.PerSecond)
			}
			result.Cgroups = run.Cgroups
		}
		ratios = append(ratios, result.Separated[round]/result.Trusted[round])
	}
	result.Ratio = median(ratios)
	return result, nil
}

// hasSandboxes runs a task to see whether its PID namespace is another than this process's.
func (r hostHarness) hasSandboxes(check *eventChecker) (bool, error) {
	const link = "/proc/self/ns/pid"
	own, err := os.Readlink(link)
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	task := api.Task{ID: "namespace", Command: []string{"readlink", link}}
	if _, err := r.client.Submit(r.ctx, api.Document{Tasks: []api.Task{task}}); err != nil {
		return false, err
	}
	if err := check.await(r.events, 1); err != nil {
		return false, err
	}
	var its strings.Builder
	if _, err := r.client.Output(r.ctx, task.ID, &its, &its, client.OutputOptions{Follow: true}); err != nil {
		return false, fmt.Errorf("read a task's namespace: %w", err)
	}
	return its.String() != own+"\n", nil
}
