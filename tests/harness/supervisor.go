package harness

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	ps "github.com/shirou/gopsutil/v4/process"

	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/tests/expect"
)

// StopSupervisor ends what outlives a dead agent. It kills the attempts that the supervisor
// has on record as running, after which the supervisor exits by itself.
func StopSupervisor(t testing.TB, dataDir string) {
	t.Helper()
	lock, err := os.Open(filepath.Join(dataDir, "supervisor", "lock"))
	if errors.Is(err, os.ErrNotExist) {
		return
	}
	if err != nil {
		t.Error(err)
		return
	}
	defer lock.Close()
	err = expect.Poll(func() error {
		// Only a living supervisor holds the lock, and only then are its records current.
		if syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
			return nil
		}
		killGroups(supervisedPIDs(t, dataDir))
		return fmt.Errorf("the supervisor in %s does not exit", dataDir)
	})
	if err != nil {
		t.Error(err)
	}
	// A supervisor that was killed has left its overlays mounted.
	dir := workdir.Layout(dataDir)
	records, _ := os.ReadDir(dir.Records())
	for _, record := range records {
		if err := dir.UnmountInputs(record.Name()); err != nil {
			t.Error(err)
		}
	}
	CheckNoCrash(t, "the supervisor in "+dataDir, SupervisorLog(t, dataDir))
}

// supervisedPIDs returns the processes that a living supervisor has on record as running.
func supervisedPIDs(t testing.TB, dataDir string) (pids []int) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dataDir, "supervisor", "attempts", "*"))
	for _, path := range paths {
		record := ReadFile(t, path)
		lastLine := record[strings.LastIndex(record, "\n")+1:]
		var status supervisor.Status
		if json.Unmarshal([]byte(lastLine), &status) == nil && status.PID > 0 && !status.Over() {
			pids = append(pids, status.PID)
		}
	}
	return pids
}

func killGroups(pids []int) {
	for _, pid := range pids {
		_ = syscall.Kill(-pid, syscall.SIGKILL) // It may have ended just now.
	}
}

// KillHost simulates a power cut: it kills a host's agent, its supervisor and their processes.
// The host must be running something.
func (c *Cluster) KillHost(id string) {
	c.T.Helper()
	c.Agents[id].Kill()
	pids := supervisedPIDs(c.T, c.Path(id))
	for _, pid := range pids {
		// The supervisor is the parent of each, but a hook may have ended just now.
		parent, err := (&ps.Process{Pid: int32(pid)}).Ppid()
		if err == nil && parent > 1 {
			expect.NoError(c.T, syscall.Kill(int(parent), syscall.SIGKILL))
			killGroups(pids)
			return
		}
	}
	c.T.Fatalf("host %s runs nothing", id)
}

// SupervisorLog returns the log of the supervisor in an agent's data directory.
func SupervisorLog(t testing.TB, dataDir string) string {
	t.Helper()
	return ReadFile(t, filepath.Join(dataDir, "supervisor", "log"))
}
