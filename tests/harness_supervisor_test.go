package tests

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
)

// endSupervisor ends what outlives a dead agent. It kills the attempts that the
// supervisor has on record as running, after which the supervisor exits by itself.
func endSupervisor(t *testing.T, dataDir string) {
	t.Helper()
	dir := filepath.Join(dataDir, "supervisor")
	lock, err := os.Open(filepath.Join(dir, "lock"))
	if errors.Is(err, os.ErrNotExist) {
		return
	}
	if err != nil {
		t.Error(err)
		return
	}
	defer func() { _ = lock.Close() }()
	err = poll(func() error {
		// Only a living supervisor holds the lock, and only then are its records current.
		if syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
			return nil
		}
		killGroups(supervised(t, dataDir))
		return fmt.Errorf("the supervisor in %s does not exit", dataDir)
	})
	if err != nil {
		t.Error(err)
	}
	checkSound(t, "the supervisor in "+dataDir, supervisorLog(t, dataDir))
}

// supervised returns the processes that a living supervisor has on record as running.
func supervised(t *testing.T, dataDir string) (pids []int) {
	t.Helper()
	records, _ := filepath.Glob(filepath.Join(dataDir, "supervisor", "attempts", "*"))
	for _, path := range records {
		record := readFile(t, path)
		var last supervisor.Status
		if json.Unmarshal([]byte(record[strings.LastIndex(record, "\n")+1:]), &last) == nil && last.PID > 0 && !last.Over() {
			pids = append(pids, last.PID)
		}
	}
	return pids
}

func killGroups(pids []int) {
	for _, pid := range pids {
		_ = syscall.Kill(-pid, syscall.SIGKILL) // It may have ended just now.
	}
}

// killHost is a power cut for a host that runs something: its agent, its supervisor
// and their processes all end without a word.
func (c *cluster) killHost(id string) {
	c.t.Helper()
	c.agents[id].kill()
	pids := supervised(c.t, c.path(id))
	for _, pid := range pids {
		// A hook may have ended just now, but a replica names its supervisor.
		if parent, err := (&ps.Process{Pid: int32(pid)}).Ppid(); err == nil && parent > 1 {
			must(c.t, syscall.Kill(int(parent), syscall.SIGKILL))
			killGroups(pids)
			return
		}
	}
	c.t.Fatalf("host %s runs nothing", id)
}

func supervisorLog(t *testing.T, dataDir string) string {
	t.Helper()
	return readFile(t, filepath.Join(dataDir, "supervisor", "log"))
}
