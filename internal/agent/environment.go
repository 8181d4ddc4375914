package agent

import (
	"cmp"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"

	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

const fallbackPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// envInputs is what the environments of tasks and replicas are both made from.
type envInputs struct {
	// user is nil for the agent's own.
	user             *taskuser.User
	dir, traceparent string
	resources        api.Resources
	gpus             []int
	// contained means that the process runs in an image.
	contained bool
	// seesAllGPUs means that none is hidden from it, whatever the host enforces.
	seesAllGPUs bool
	// userEnv is the document's env. billetEnv has the BILLET_ variables that only tasks, or only replicas, get.
	userEnv, billetEnv map[string]string
	// defaults are further variables that userEnv may replace.
	defaults map[string]string
}

func (a *agent) taskEnvironment(attempt protocol.Attempt, user *taskuser.User, traceparent string) []string {
	dir := a.dir.Work(attempt.Key)
	billetEnv := map[string]string{
		"BILLET_TASK":     attempt.Task,
		"BILLET_ATTEMPT":  strconv.Itoa(attempt.Number),
		"BILLET_CONTEXT":  attempt.Context,
		"BILLET_TASK_DIR": dir,
	}
	if attempt.Workdir != "" {
		billetEnv["PWD"] = path.Clean(attempt.Workdir)
	}
	return a.environment(envInputs{
		user:        user,
		dir:         dir,
		traceparent: traceparent,
		resources:   attempt.Resources,
		gpus:        attempt.GPUs,
		contained:   attempt.Image != "",
		userEnv:     attempt.Env,
		defaults:    threadEnvironment(attempt),
		billetEnv:   billetEnv,
	})
}

func (a *agent) replicaEnvironment(start replica.Action, user *taskuser.User, dir, traceparent string) []string {
	spec := start.Replica
	billetEnv := map[string]string{
		"BILLET_SERVICE":    spec.Service,
		"BILLET_PARTITION":  strconv.Itoa(spec.Partition),
		"BILLET_PARTITIONS": strconv.Itoa(spec.Partitions),
		"BILLET_REPLICA":    spec.Key,
		"BILLET_ROLE":       start.Run.Role.Name,
		"BILLET_EPOCH":      strconv.FormatUint(start.Run.Role.Epoch, 10),
	}
	if start.PID != 0 {
		billetEnv["BILLET_PID"] = strconv.Itoa(start.PID)
	}
	inputs := envInputs{
		user:        user,
		dir:         dir,
		traceparent: traceparent,
		resources:   spec.Resources,
		gpus:        spec.GPUs,
		contained:   spec.Image != "",
		userEnv:     spec.Env,
		billetEnv:   billetEnv,
	}
	if a.supervisor.UnderFirstRelease(start.Main) {
		// A hook must find what its replica was given before the upgrade.
		inputs.defaults = map[string]string{"TMPDIR": cmp.Or(a.tempBase, "/tmp")}
		inputs.seesAllGPUs = true
	}
	return a.environment(inputs)
}

// loginEnvironment has the variables that a login would set, any of which a document's env may replace.
func (a *agent) loginEnvironment(user *taskuser.User, dir string) map[string]string {
	user = cmp.Or(user, a.self)
	home := dir
	if user.Personal {
		home = cmp.Or(user.Home, dir)
	}
	return map[string]string{
		"PATH":    cmp.Or(os.Getenv("PATH"), fallbackPath),
		"HOME":    home,
		"USER":    user.Name,
		"LOGNAME": user.Name,
		"SHELL":   user.WorkingShell(),
		"LANG":    "C.UTF-8",
	}
}

// environment is all that a process is given, but for the TMPDIR that the supervisor adds.
// Of the agent's own variables, which may hold credentials, it takes only PATH.
func (a *agent) environment(p envInputs) []string {
	env := a.loginEnvironment(p.user, p.dir)
	if p.contained {
		// The image has its own.
		clear(env)
	}
	maps.Copy(env, p.defaults)
	maps.Copy(env, p.userEnv)
	if p.traceparent != "" {
		env["TRACEPARENT"] = p.traceparent
	}
	// These come last, so that a user's env cannot point a process at another's cards.
	maps.Copy(env, p.billetEnv)
	maps.Copy(env, map[string]string{
		"BILLET_POOL":   a.Pool,
		"BILLET_HOST":   a.Host.ID,
		"BILLET_CPU":    decimal(p.resources[api.CPU], api.Core),
		"BILLET_MEMORY": strconv.FormatInt(int64(p.resources[api.Memory]), 10),
		"BILLET_GPU":    decimal(p.resources[api.GPU], api.Device),
	})
	maps.Copy(env, a.machine.GPUEnvironment(p.gpus, a.enforced.hidesGPUs && !p.seesAllGPUs || p.contained))

	list := make([]string, 0, len(env))
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list
}

func decimal(q, unit api.Quantity) string {
	return strconv.FormatFloat(float64(q)/float64(unit), 'f', -1, 64)
}
