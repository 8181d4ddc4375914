package agent

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strconv"

	"github.com/billet-sched/billet/internal/wire"
	"github.com/billet-sched/billet/pkg/api"
)

const fallbackPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// environment is all that a task is given. Of the agent's own variables, which
// may hold credentials, it takes only PATH and TMPDIR.
func (a *agent) environment(attempt wire.Attempt, traceparent string) []string {
	dir := a.runner.WorkDir(attempt.Key)
	env := map[string]string{
		"PATH": cmp.Or(os.Getenv("PATH"), fallbackPath),
		"HOME": dir,
		// Not the task's directory: programs put unix sockets here, whose paths must be short.
		"TMPDIR": os.TempDir(),
		"LANG":   "C.UTF-8",
	}
	maps.Copy(env, attempt.Env)
	if traceparent != "" {
		env["TRACEPARENT"] = traceparent
	}
	// These come last, so that a task's env cannot point it at another task's cards.
	maps.Copy(env, map[string]string{
		"BILLET_POOL":          a.Pool,
		"BILLET_TASK":          attempt.Task,
		"BILLET_ATTEMPT":       strconv.Itoa(attempt.Number),
		"BILLET_CONTEXT":       attempt.Context,
		"BILLET_HOST":          a.Host.ID,
		"BILLET_TASK_DIR":      dir,
		"BILLET_CPU":           decimal(attempt.Resources[api.CPU], api.Core),
		"BILLET_MEMORY":        strconv.FormatInt(int64(attempt.Resources[api.Memory]), 10),
		"BILLET_GPU":           decimal(attempt.Resources[api.GPU], api.Device),
		"CUDA_VISIBLE_DEVICES": a.machine.VisibleDevices(attempt.GPUs),
		"CUDA_DEVICE_ORDER":    "PCI_BUS_ID",
	})

	list := make([]string, 0, len(env))
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list
}

func decimal(q, unit api.Quantity) string {
	return strconv.FormatFloat(float64(q)/float64(unit), 'f', -1, 64)
}
