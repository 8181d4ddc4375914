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

	"github.com/billet-sched/billet/internal/runner"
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
		records, _ := filepath.Glob(filepath.Join(dir, "attempts", "*"))
		for _, path := range records {
			record := readFile(t, path)
			var last runner.Status
			if json.Unmarshal([]byte(record[strings.LastIndex(record, "\n")+1:]), &last) == nil && last.PID > 0 && !last.Over() {
				_ = syscall.Kill(-last.PID, syscall.SIGKILL) // It may have ended just now.
			}
		}
		return fmt.Errorf("the supervisor in %s does not exit", dataDir)
	})
	if err != nil {
		t.Error(err)
	}
	checkSound(t, "the supervisor in "+dataDir, supervisorLog(t, dataDir))
}

func supervisorLog(t *testing.T, dataDir string) string {
	t.Helper()
	return readFile(t, filepath.Join(dataDir, "supervisor", "log"))
}
