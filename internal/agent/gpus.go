package agent

import (
	"encoding/json"
	"maps"
	"os"
	"slices"

	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/agent/supervisor"
)

// keepDevices gives the adopted work's devices the cards that they had under the last agent,
// though another card may have failed since, and records the numbering for the next agent.
func (a *agent) keepDevices(stored reconcile.State, known []supervisor.Status) {
	path := a.dir.DevicesFile()
	var earlier map[int]string
	if text, err := os.ReadFile(path); err == nil && json.Unmarshal(text, &earlier) != nil {
		earlier = nil
	}
	current := a.machine.KeepDevices(devicesInUse(stored, known), earlier)
	if maps.Equal(current, earlier) {
		return
	}
	// No process outlives the machine, so the file needs no sync.
	text, _ := json.Marshal(current) // It cannot fail.
	err := os.WriteFile(path+".new", text, 0o600)
	if err == nil {
		err = os.Rename(path+".new", path)
	}
	if err != nil {
		a.Log.Warn().Err(err).Msg("cannot record which card each GPU device is; drain this host before its agent restarts")
	}
}

// checkGPUAccess warns if the --task-user cannot open the GPUs on offer. Programs then tend to use the CPU without a word.
func (a *agent) checkGPUAccess() {
	file := a.machine.SharedGPUFile()
	if file == "" || a.sharedUser == nil || a.RunAsSubmitter {
		return
	}
	rights, err := a.sharedUser.Rights(file)
	if err == nil && !rights[file].Write {
		a.Log.Warn().Msgf("tasks will find no GPU, since %s cannot open %s; add that user to the file's group, and restart the agent",
			a.sharedUser.Name, file)
	}
}

func devicesInUse(stored reconcile.State, known []supervisor.Status) (devices []int) {
	replicasRun := false
	for _, status := range known {
		if !status.Over() {
			devices = append(devices, stored.Entries[status.Key].GPUs...)
			replicasRun = replicasRun || status.OfReplica()
		}
	}
	if replicasRun {
		for _, record := range stored.Replicas {
			devices = append(devices, record.GPUs...)
		}
	}
	slices.Sort(devices)
	return slices.Compact(devices)
}
