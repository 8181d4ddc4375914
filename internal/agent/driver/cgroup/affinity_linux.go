package cgroup

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/machine/cores"
)

// setAffinity gives the threads of some processes the CPUs. Unless everyThread is set, it skips those that keep within them.
func setAffinity(pids []int, cpus cores.Set, everyThread bool) error {
	var wanted unix.CPUSet
	for _, cpu := range cpus {
		wanted.Set(cpu)
	}
	for _, pid := range pids {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		for _, thread := range threads {
			id, _ := strconv.Atoi(thread.Name())
			var outside unix.CPUSet
			err := unix.SchedGetaffinity(id, &outside)
			for _, cpu := range cpus {
				outside.Clear(cpu)
			}
			if err == nil && (everyThread || outside.Count() > 0) {
				err = unix.SchedSetaffinity(id, &wanted)
			}
			if err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("set the affinity of process %d: %w", pid, err)
			}
		}
	}
	return nil
}
