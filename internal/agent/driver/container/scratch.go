package container

import (
	"errors"
	"log"
	"os"
	"path/filepath"
	"syscall"

	"github.com/billet-sched/billet/internal/agent/workdir"
)

// A scratch directory is locked while its container exists. That tells the directories which
// a crash has left from those of an earlier release's supervisor that still runs.

// annexLink, in a scratch directory, leads to a part of it that has to be on another disk.
const annexLink = "annex"

func makeScratch(path string) (*os.File, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	return lockScratch(path)
}

func lockScratch(path string) (*os.File, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = dir.Close()
		return nil, &os.PathError{Op: "lock", Path: path, Err: err}
	}
	return dir, nil
}

// removeScratch does nothing for a nil directory.
func removeScratch(dir *os.File) {
	if dir == nil {
		return
	}
	defer dir.Close()
	var err error
	if annex, _ := os.Readlink(filepath.Join(dir.Name(), annexLink)); annex != "" {
		err = workdir.RemoveAll(annex)
	}
	if err := errors.Join(err, workdir.RemoveAll(dir.Name())); err != nil {
		log.Printf("remove a container's files: %v", err)
	}
}

// RemoveAbandoned removes, in the background, the scratch directories in parent whose supervisors have died.
// It must come before the first Create.
func (h *Host) RemoveAbandoned(parent string) {
	entries, _ := os.ReadDir(parent)
	h.cleaning.Go(func() {
		for _, entry := range entries {
			dir, _ := lockScratch(filepath.Join(parent, entry.Name()))
			removeScratch(dir)
		}
	})
}
