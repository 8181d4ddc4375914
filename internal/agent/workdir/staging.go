package workdir

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/billet-sched/billet/internal/agent/machine"
	"github.com/billet-sched/billet/internal/agent/overlay"
	"github.com/billet-sched/billet/internal/agent/taskuser"
)

// The agent stages the directory of an attempt that has inputs, and the supervisor moves it into place.
// Its working directory either holds a copy of the inputs, or is the mount point of an overlay:
//
//	overlay/lower/N  links to the cached layers, topmost first
//	overlay/upper    what the attempt has written. It becomes the working directory once the attempt has ended.
//	overlay/work     the kernel's own
//
// Only the supervisor mounts, since the agent may be in another mount namespace.
const (
	overlayDir = "overlay"
	lowerDir   = "overlay/lower"
	upperDir   = "overlay/upper"
	kernelDir  = "overlay/work"
)

// copiesFile lies beside a working directory that holds a large copy, and lists its files.
const copiesFile = "copies"

// ErrMount marks a failure to mount an attempt's overlay.
var ErrMount = errors.New("cannot mount its inputs")

// Cache holds the inputs that the host has fetched.
func (l Layout) Cache() string { return l.path("supervisor", "cache") }

// Images holds the container images that the host has pulled.
func (l Layout) Images() string { return l.path("supervisor", "images") }

// Staging holds the directories of attempts that have not started. It is beside those that have, so that they can be moved.
func (l Layout) Staging() string { return l.path("tasks", ".staging") }

func (l Layout) staged(key string, parts ...string) string {
	return l.path("tasks", ".staging", key, filepath.Join(parts...))
}

// Stage begins an attempt's directory, and returns its empty working directory.
func (l Layout) Stage(key string) (work string, err error) {
	work = l.staged(key, "work")
	if err := l.Unstage(key); err != nil {
		return "", err
	}
	return work, os.MkdirAll(work, 0o700)
}

// StagedCopiesNote is where to write what will be a staged attempt's CopiesNote.
func (l Layout) StagedCopiesNote(key string) string { return l.staged(key, copiesFile) }

// CopiesNote is the file that says which inputs were copied into an attempt's working directory.
func (l Layout) CopiesNote(key string) string { return l.path("tasks", key, copiesFile) }

// WorkHoldsMount reports whether a file system is mounted in an attempt's working directory.
func (l Layout) WorkHoldsMount(key string) bool {
	return holdsMount(l.Work(key), l.mounts(machine.MountPoints()))
}

// StageOverlay has a staged attempt work in an overlay on some layers, topmost first.
func (l Layout) StageOverlay(key string, layers []string, user *taskuser.User) error {
	var err error
	for _, dir := range []string{lowerDir, upperDir, kernelDir} {
		err = errors.Join(err, os.MkdirAll(l.staged(key, dir), 0o700))
	}
	for i, layer := range layers {
		err = errors.Join(err, os.Symlink(layer, l.staged(key, lowerDir, strconv.Itoa(i))))
	}
	if err != nil || user == nil {
		return err
	}
	return os.Lchown(l.staged(key, upperDir), user.UID, user.GID)
}

// Unstage removes the directory of an attempt that will not start.
func (l Layout) Unstage(key string) error {
	if err := CheckName(key); err != nil {
		return err
	}
	return RemoveAll(l.staged(key))
}

// AbandonStaged sets aside what an earlier agent staged, except for the attempts that
// the supervisor has. It returns the directories, for the caller to remove.
func (l Layout) AbandonStaged(known func(key string) bool) (abandoned []string) {
	entries, _ := os.ReadDir(l.Staging())
	for _, entry := range entries {
		aside := l.staged(trashPrefix + rand.Text())
		if !known(entry.Name()) && os.Rename(l.staged(entry.Name()), aside) == nil {
			abandoned = append(abandoned, aside)
		}
	}
	return abandoned
}

// ClaimStaged is Claim for an attempt whose directory has been staged.
func (l Layout) ClaimStaged(key string) error {
	if exists(l.Attempt(key)) {
		return fs.ErrExist
	}
	return os.Rename(l.staged(key), l.Attempt(key))
}

// Layers returns the cached layers beneath an attempt's working directory, topmost first. A copy has none.
func (l Layout) Layers(key string) (layers []string) {
	for {
		name := strconv.Itoa(len(layers))
		// In this order, since the directory moves.
		layer, err := os.Readlink(l.staged(key, lowerDir, name))
		if err != nil {
			layer, err = os.Readlink(l.path("tasks", key, lowerDir, name))
		}
		if err != nil {
			return layers
		}
		layers = append(layers, layer)
	}
}

func (l Layout) upper(key string) string { return l.path("tasks", key, upperDir) }

func (l Layout) inputLayers(key string) overlay.Layers {
	return overlay.Layers{Lower: l.Layers(key), Upper: l.upper(key), Work: l.path("tasks", key, kernelDir)}
}

// MountInputs mounts an attempt's overlay, if it has one. The attempt must have a record, so
// that UnmountInputs is called even after a crash.
func (l Layout) MountInputs(key string) error {
	layers := l.inputLayers(key)
	if len(layers.Lower) == 0 {
		return nil
	}
	if err := overlay.Mount(layers, l.Work(key)); err != nil {
		return fmt.Errorf("%w: %w", ErrMount, err)
	}
	return nil
}

// UnmountInputs leaves in an attempt's working directory only what the attempt wrote to its overlay,
// if it had one. A repeat completes what a crash cut short.
func (l Layout) UnmountInputs(key string) error {
	if !exists(l.upper(key)) {
		return nil
	}
	if err := overlay.RemoveMountPoint(l.Work(key)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Rename(l.upper(key), l.Work(key))
}

// MountEnded shows an ended attempt's overlay again, for reading. It is for a process with a mount namespace of its own.
func (l Layout) MountEnded(key string) error {
	return overlay.Mount(overlay.Layers{Lower: append([]string{l.Work(key)}, l.Layers(key)...)}, l.Work(key))
}

// Contains reports whether a path leads into the data directory.
func (l Layout) Contains(path string) bool {
	path, err := filepath.EvalSymlinks(path)
	return err == nil && strings.HasPrefix(path+"/", l.Resolved()+"/")
}

// Resolved returns the data directory's path without symbolic links.
func (l Layout) Resolved() string {
	resolved, _ := filepath.EvalSymlinks(string(l))
	return cmp.Or(resolved, string(l))
}
