// Package container starts an attempt's processes in an image, through the host's OCI runtime. It only
// starts them: they are the supervisor's children, in the attempt's cgroup, and package process does the rest.
//
// A container has three parts:
//
//   - Its init (init_linux.go) holds its user and PID namespaces, and ends them if the supervisor dies.
//   - Its bundle (bundle_linux.go) has the root file system and the runtime's state. It is mounted
//     in a namespace that only the supervisor holds, so a crash leaves nothing mounted.
//   - Its scratch directory (scratch.go) takes what it writes to its root.
//
// The runtime (runtime.go) is called once for each process, and never to signal, wait or delete.
package container

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	oci "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
)

// InitName is the argv[0] of a container's init.
const InitName = "billet-container"

// Fork starts a child of the calling thread. The channel gets its status.
type Fork func(path string, args []string, attr *syscall.ProcAttr) (int, <-chan proc.Exit, error)

// Host makes the containers of one supervisor.
type Host struct {
	// Fork starts a process outside any attempt's cgroup.
	Fork Fork
	// spawner is nil for root.
	spawner *spawner
	// cleaning counts the containers that are being removed.
	cleaning sync.WaitGroup
}

// Close waits until the containers that have been closed are gone.
func (h *Host) Close() { h.cleaning.Wait() }

// Container is the container of a task's attempt, or of a replica's process and its hooks.
type Container struct {
	host    *Host
	attempt driver.Attempt
	// spec describes the container and its main process.
	spec *oci.Spec
	// own is where the attempt's own directory appears inside. overImage means that the image has files there.
	own       string
	overImage bool
	// ownDir is own without links, and rootDevice the device of the files in its root.
	ownDir     string
	rootDevice uint64
	// policy is resolved if it has mounts. secretDirs are hidden in those too, but what is beneath them can be mounted.
	policy     sandbox.Policy
	secretDirs []string
	init       *initProcess
	// scratch is open, and locked, for as long as the container exists.
	scratch *os.File

	// mu is held for reading while namespace is in use.
	mu sync.RWMutex
	// namespace is the mount namespace of the bundle. Close sets it to nil.
	namespace *os.File
}

// exitRefused is the exit code of an attempt whose container cannot be made as it asks, as with Docker.
const exitRefused = 125

// refusal is a failure that is the attempt's fault, or its image's, and not the host's.
func refusal(format string, args ...any) error {
	return &driver.CommandError{Code: exitRefused, Reason: fmt.Sprintf(format, args...)}
}

// ErrEnded is the failure to start a process in a container whose main process has ended.
var ErrEnded = refusal("its container has ended")

// Create sets up the container of an attempt that has a Root, and runs nothing in it.
func (h *Host) Create(attempt driver.Attempt) (_ *Container, err error) {
	if attempt.Root == nil || attempt.Container == nil {
		return nil, errors.New("it has no image, or the host no container runtime")
	}
	c := &Container{host: h, attempt: attempt}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	c.spec, err = specOf(attempt)
	if err != nil {
		return nil, err
	}
	c.init, err = h.startInit(c.spec.Linux)
	if err != nil {
		return nil, fmt.Errorf("make a container's namespaces: %w", err)
	}
	c.scratch, err = makeScratch(attempt.Scratch)
	if err != nil {
		return nil, err
	}
	return c, c.makeBundle()
}

// Command returns what the main process runs.
func (c *Container) Command() []string { return c.spec.Process.Args }

// Dir returns the directory inside the container in which processes start.
func (c *Container) Dir() string { return c.spec.Process.Cwd }

// Processes lists the container's live processes, other than its init, by their ids on the host.
func (c *Container) Processes() []int { return c.init.others() }

// Alive reports whether nothing has killed the container's init, and with it all its processes. It is for before End.
func (c *Container) Alive() bool { return c.init.alive() }

// Holds reports whether an open file is in the container's root or its own directory. path is its name inside.
func (c *Container) Holds(link, path string) bool {
	file, _ := diskspace.Stat(link)
	return file.Device == c.rootDevice || within(path, c.ownDir)
}

// End kills what still runs in the container, and leaves the attempt's own directory ready for its outputs to be read.
func (c *Container) End() error {
	c.init.end()
	return c.reclaimOwnDirectory()
}

// Close kills what still runs, and removes the container in the background.
func (c *Container) Close() {
	c.host.cleaning.Go(func() {
		c.init.end()
		c.mu.Lock()
		_ = c.namespace.Close()
		c.namespace = nil
		c.mu.Unlock()
		removeScratch(c.scratch)
	})
}
