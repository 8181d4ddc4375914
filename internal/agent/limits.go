package agent

import (
	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/machine/cores"
	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// enforcement is what the host has promised to do with cgroups. The supervisor declines an attempt for which it cannot.
type enforcement struct {
	controllers []string
	hidesGPUs   bool
	// cores is empty unless tasks can have dedicated cores.
	cores cores.Topology
}

// enforcedBy names what each controller enforces.
var enforcedBy = map[string]string{
	"cpu":    protocol.EnforcesCPU,
	"memory": protocol.EnforcesMemory,
	"pids":   protocol.EnforcesProcesses,
}

// prepareCgroups must come before the supervisor starts, which inherits the agent's cgroups.
func (a *agent) prepareCgroups() {
	supervisor.ReserveThreads()
	if a.NoCgroups {
		return
	}
	home := cgroup.Own()
	controllers, err := home.Prepare()
	if err != nil {
		a.Log.Warn().Msg(err.Error())
	}
	a.enforced.controllers = controllers
	for _, controller := range controllers {
		a.Host.Enforces = append(a.Host.Enforces, enforcedBy[controller])
	}
	a.prepareHidingGPUs(home)
	a.prepareDedicatedCores(home)
}

func (a *agent) prepareHidingGPUs(home cgroup.Home) {
	all := a.machine.OtherGPUDevices(nil)
	if len(all) == 0 {
		return
	}
	err := a.machine.CheckGPUDevices()
	if err == nil {
		err = home.TryHiding(all)
	}
	if err != nil {
		a.Log.Warn().Msgf("tasks can open GPUs other than their own: %v", err)
		return
	}
	a.enforced.hidesGPUs = true
	a.Host.Enforces = append(a.Host.Enforces, protocol.EnforcesGPUs)
}

// limits returns nil if work is to run without cgroups.
func (a *agent) limits(request api.Resources, gpus []int) *cgroup.Limits {
	if a.NoCgroups {
		return nil
	}
	limits := &cgroup.Limits{
		MilliCPU:     int64(request[api.CPU]),
		Memory:       int64(request[api.Memory]),
		Processes:    int64(a.MaxProcesses),
		HostMilliCPU: int64(a.Host.Capacity[api.CPU]),
		Required:     a.enforced.controllers,
	}
	if a.enforced.hidesGPUs {
		limits.HiddenDevices = a.machine.OtherGPUDevices(gpus)
	}
	return limits
}
