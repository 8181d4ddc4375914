package container

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/overlay"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/internal/protocol"
)

// Probe returns why the host cannot make even a container with nothing of anyone's choosing in it, or nil.
// It works in a new directory in parent. The caller must be a subreaper.
func (h *Host) Probe(config driver.ContainerConfig, parent string) error {
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(parent, ".probe")
	if err != nil {
		return err
	}
	defer func() { _ = workdir.RemoveAll(dir) }()
	layer := filepath.Join(dir, "layer")
	home := filepath.Join(dir, "home")
	// The runtime looks for the program, but is not asked to start it.
	err = errors.Join(os.Mkdir(layer, 0o755), os.Mkdir(home, 0o700), os.WriteFile(filepath.Join(layer, "program"), nil, 0o755))
	if err != nil {
		return err
	}
	image := &driver.Image{
		Layers: []string{layer},
		UIDs:   []driver.IDRange{{Host: os.Geteuid(), Size: 1}},
		GIDs:   []driver.IDRange{{Host: os.Getegid(), Size: 1}},
	}
	own := &Host{Fork: h.Fork, spawner: h.spawner}
	defer own.Close()
	c, err := own.Create(driver.Attempt{
		Spec:    driver.Spec{ExecSpec: protocol.ExecSpec{Command: []string{"/program"}}, Root: image, Container: &config},
		Home:    home,
		Layers:  overlay.Layers{Upper: home},
		Scratch: filepath.Join(dir, "scratch"),
	})
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = c.start(Process{Args: c.Command(), Files: make([]uintptr, 3), Fork: h.Fork}, c.withSpec("create"))
	return err
}

// Blame decides whose fault a failure of the runtime is: the attempt's, unless a container without its image fails too.
func (c *Container) Blame(failure *RuntimeError) error {
	if failure.IsShortage() || c.host.Probe(*c.attempt.Container, filepath.Dir(c.attempt.Scratch)) != nil {
		return failure
	}
	return refusal("its container cannot be started: %s", failure.Message)
}

// IsShortage reports whether the host lacked something, which it may have again by now.
func (e *RuntimeError) IsShortage() bool {
	shortages := []syscall.Errno{syscall.EAGAIN, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOSPC}
	return slices.ContainsFunc(shortages, func(errno syscall.Errno) bool { return strings.HasSuffix(e.Message, ": "+errno.Error()) })
}
