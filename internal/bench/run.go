package bench

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// Runs is the result of timing `billet run -- true`. Times are in milliseconds, from
// the start of the process to its exit.
type Runs struct {
	Runs int     `json:"runs"`
	P50  float64 `json:"p50_ms"`
	P90  float64 `json:"p90_ms"`
	Min  float64 `json:"min_ms"`
	Max  float64 `json:"max_ms"`
	// CPU is the median processor time of the command's own process.
	CPU float64 `json:"cpu_ms"`
	// Cgroups says whether the agent had the rights to enforce requests.
	Cgroups bool `json:"cgroups"`
}

var errOwnServer = errors.New("this benchmark starts its own server: to measure another, time billet run against it")

// TimeRuns starts the program billet so many times, one after another, against a real
// agent. It returns an error unless each exits with 0 and its task succeeded once.
func TimeRuns(ctx context.Context, billet string, runs int, opts Options) (Runs, error) {
	result := Runs{Runs: runs}
	if opts.Remote() {
		return result, errOwnServer
	}
	r, err := newHostHarness(ctx, opts, 1)
	if err != nil {
		return result, err
	}
	defer r.close()
	result.Cgroups = r.cgroups
	check := newEventChecker(1)
	if err := r.warmUp(r.events, check, "true"); err != nil {
		return result, r.rootCause(err)
	}

	r.progressf("timing %d runs", runs)
	var wall, cpu []time.Duration
	for i := range runs {
		cmd := r.billetRun(billet, "true")
		if err := timeCommand(&wall, cmd); err != nil {
			return result, r.rootCause(err)
		}
		cpu = append(cpu, cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())
		r.throttledProgressf("%d of %d runs have ended", i+1, runs)
	}
	if err := check.await(r.events, runs); err != nil {
		return result, r.rootCause(err)
	}
	slices.Sort(wall)
	slices.Sort(cpu)
	at := func(sorted []time.Duration, percent int) float64 {
		return float64(sorted[min(len(sorted)*percent/100, len(sorted)-1)]) / float64(time.Millisecond)
	}
	result.Min = at(wall, 0)
	result.P50 = at(wall, 50)
	result.P90 = at(wall, 90)
	result.Max = at(wall, 100)
	result.CPU = at(cpu, 50)
	return result, nil
}

// billetRun returns the process of `billet run` for a command in the harness's pool.
func (r *harness) billetRun(billet string, command ...string) *exec.Cmd {
	return r.billetRunWith(billet, append([]string{"--"}, command...)...)
}

// billetRunWith is billetRun for arguments that begin with flags.
func (r *harness) billetRunWith(billet string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(r.ctx, billet, append([]string{"run", "--server", r.access.Server}, args...)...)
	// The user's credentials and selected context are for another server.
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "NATS_") })
	cmd.Env = append(env, "XDG_CONFIG_HOME="+r.dir)
	return cmd
}
