// Package overlay mounts Linux's overlay file system, which shows read-only layers as one
// writable directory without copying them. It takes root, or a user namespace.
package overlay

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/moby/sys/userns"
)

// IsMachineRoot reports whether this process is root outside any user namespace. The overlays of
// any other keep their marks in the extended attributes of class user, and cannot rename a lower directory.
var IsMachineRoot = sync.OnceValue(func() bool { return os.Geteuid() == 0 && !userns.RunningInUserNS() })

// Layers are the directories that an overlay is made of.
type Layers struct {
	// Lower has the read-only layers, topmost first.
	Lower []string
	// Upper takes all changes. Work is an empty directory on the same file system, for the kernel's
	// own use. Without them the overlay is read-only, and needs two lower layers.
	Upper, Work string
	// Durable has syncs reach the disk. Otherwise they do nothing, and Upper cannot be trusted after a reboot.
	Durable bool
	// NoRedirect has the renaming of a lower directory fail with EXDEV, so that Upper never refers to a lower layer's paths.
	NoRedirect bool
}

// Probe returns why no overlay with its upper layer in dir would behave as a plain directory does, or nil.
// It leaves nothing mounted, even if the program dies.
func Probe(dir string) error {
	dir, err := os.MkdirTemp(dir, "probe")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	lower := filepath.Join(dir, "lower")
	layers := Layers{Lower: []string{lower}, Upper: filepath.Join(dir, "upper"), Work: filepath.Join(dir, "work")}
	err = errors.Join(
		os.MkdirAll(filepath.Join(lower, "old"), 0o700),
		Hide(filepath.Join(lower, "hidden")),
		os.Mkdir(layers.Upper, 0o700),
		os.Mkdir(layers.Work, 0o700),
	)
	if err != nil {
		return err
	}
	top, err := Open(layers)
	if err != nil {
		return err
	}
	defer top.Close()
	// On a file system without extended attributes the mount succeeds, and this fails.
	return os.Rename(PathOf(top)+"/old", PathOf(top)+"/new")
}

// PathOf returns a short path, with no special characters, that leads to an open file.
func PathOf(dir *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(dir.Fd())) }
