package bench

import (
	"context"
	"errors"
	"fmt"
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

// TimeRuns starts the program billet so many times, one after another, against a real
// agent. It returns an error unless each exits with 0 and its task succeeded once.
func TimeRuns(ctx context.Context, billet string, runs int, opts Options) (Runs, error) {
	result := Runs{Runs: runs}
	if opts.Remote() {
		return result, errors.New("this benchmark starts its own server: to measure another, time billet run against it")
	}
	r, err := newHostRig(ctx, opts, 1)
	if err != nil {
		return result, err
	}
	defer r.close()
	result.Cgroups = r.confined
	check := newAudit(1)
	if err := r.warmUp(r.events, check, "true"); err != nil {
		return result, r.blame(err)
	}

	r.sayf("timing %d runs", runs)
	var wall, cpu []time.Duration
	for i := range runs {
		cmd := r.billetRun(billet, "true")
		began := time.Now()
		if said, err := cmd.CombinedOutput(); err != nil {
			return result, r.blame(fmt.Errorf("billet run -- true: %w: %s", err, said))
		}
		wall = append(wall, time.Since(began))
		cpu = append(cpu, cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())
		r.tickf("%d of %d runs have ended", i+1, runs)
	}
	if err := check.await(r.events, runs); err != nil {
		return result, r.blame(err)
	}
	slices.Sort(wall)
	slices.Sort(cpu)
	at := func(sorted []time.Duration, percent int) float64 {
		return float64(sorted[min(len(sorted)*percent/100, len(sorted)-1)]) / float64(time.Millisecond)
	}
	result.Min, result.P50, result.P90, result.Max, result.CPU = at(wall, 0), at(wall, 50), at(wall, 90), at(wall, 100), at(cpu, 50)
	return result, nil
}

// billetRun returns the process of `billet run` for a command in the rig's pool.
func (r *rig) billetRun(billet string, command ...string) *exec.Cmd {
	cmd := exec.CommandContext(r.ctx, billet, append([]string{"run", "--server", r.access.Server, "--"}, command...)...)
	// The user's credentials and selected context are for another server.
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "NATS_") })
	cmd.Env = append(env, "XDG_CONFIG_HOME="+r.dir)
	return cmd
}
