package agent

import (
	"errors"
	"os"
	"runtime"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/machine/cores"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// prepareDedicatedCores offers dedicated cores, if the host can enforce them.
func (a *agent) prepareDedicatedCores(home cgroup.Home) {
	if runtime.GOOS != "linux" {
		return
	}
	topology := cores.Detect(os.DirFS("/"))
	err := home.CheckCpusets()
	if topology.CoreSize() == 0 {
		err = errors.New("/sys does not list the host's CPUs")
	}
	if err != nil {
		a.Log.Info().Msgf("this host takes no tasks with dedicated cores: %v", err)
		return
	}
	a.enforced.cores = topology
	a.Host.CPUs = topology.CPUs()
	a.Host.CPUsPerCore = topology.CoreSize()
	a.Host.Features = append(a.Host.Features, protocol.FeatureDedicatedCores)
}

// taskLimits is limits for a task, which may have dedicated cores.
func (a *agent) taskLimits(attempt protocol.Attempt) *cgroup.Limits {
	limits := a.limits(attempt.Resources, attempt.GPUs)
	if attempt.DedicatedCores {
		limits.Cores = &a.enforced.cores
	}
	return limits
}

var (
	// threadVariables set the size of a library's pool of threads.
	threadVariables = []string{
		"OMP_NUM_THREADS", "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "JULIA_NUM_THREADS", "GOMAXPROCS",
	}
	// blasVariables each outrank OMP_NUM_THREADS in their library.
	blasVariables = []string{"MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "BLIS_NUM_THREADS"}
)

// threadEnvironment has the thread counts of a task with dedicated cores, which its own env may replace. They follow
// the request and not the CPUs that it is rounded up to, so that a task runs alike on every host.
func threadEnvironment(attempt protocol.Attempt) map[string]string {
	if !attempt.DedicatedCores {
		return nil
	}
	env := map[string]string{}
	threads := decimal(attempt.Resources[api.CPU], api.Core)
	for _, name := range threadVariables {
		env[name] = threads
	}
	if _, given := attempt.Env["OMP_NUM_THREADS"]; !given {
		for _, name := range blasVariables {
			env[name] = threads
		}
	}
	return env
}
