package supervisor

import (
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/platform/wakeup"
)

// wardenName is the argv[0] of the process that destroys a supervisor's cgroups,
// and so all its attempts, when the supervisor dies. Without it a leader's children
// would outlive their fence if the agent died too.
const wardenName = "billet-warden"

// confinement is a supervisor's cgroups. They are made for the first attempt with Limits.
type confinement struct {
	reaper *reaper
	// name is the same for all supervisors of a data directory.
	name string

	// kills is for the attempts that get no memory cgroup.
	kills oomWatcher

	// opening is held while the tree is made, and guards opened and tree.
	opening sync.Mutex
	opened  bool
	// tree is nil if the host gives none.
	tree *cgroup.Tree
	// dismissed ends the warden, and guarding waits for that and for the sweep.
	dismissed chan struct{}
	guarding  sync.WaitGroup
}

func newConfinement(reaper *reaper) *confinement {
	// No other supervisor can have this inode, for as long as this one holds its lock.
	var lock unix.Stat_t
	_ = unix.Fstat(lockFD, &lock)
	c := &confinement{reaper: reaper, name: fmt.Sprintf("%x-%x", lock.Dev, lock.Ino), dismissed: make(chan struct{})}
	c.guarding.Go(func() { logFailure(cgroup.Destroy(cgroup.Own().Leftovers(c.name)...)) })
	return c
}

// acquire returns nil for an attempt that runs in no cgroup of its own.
func (c *confinement) acquire(limits *cgroup.Limits) (*cgroup.Group, error) {
	if limits == nil {
		return nil, nil
	}
	tree, err := c.open()
	if tree == nil {
		return nil, err
	}
	return tree.Acquire(*limits)
}

// open makes the tree once. A failure that may pass is returned, and the next attempt
// tries again, since going on without a tree would leave every later attempt unlimited.
func (c *confinement) open() (*cgroup.Tree, error) {
	c.opening.Lock()
	defer c.opening.Unlock()
	if c.opened {
		return c.tree, nil
	}
	home, err := cgroup.Settle()
	if err != nil {
		return nil, err
	}
	c.tree, err = home.Open(c.name)
	if cgroup.IsShortage(err) {
		return nil, err
	}
	c.opened = true
	if err != nil {
		log.Printf("attempts run without cgroups: %v", err)
		return nil, nil
	}
	posted := make(chan struct{}, 1)
	c.guarding.Go(func() { c.keepWarden(posted) })
	<-posted
	return c.tree, nil
}

// keepWarden replaces a warden that dies. It pokes posted after each try.
func (c *confinement) keepWarden(posted chan<- struct{}) {
	for {
		logFailure(c.runWarden(posted))
		wakeup.Poke(posted)
		select {
		case <-c.dismissed:
			return
		case <-time.After(time.Second):
		}
	}
}

func (c *confinement) runWarden(posted chan<- struct{}) error {
	binary, err := ownBinary()
	if err != nil {
		return err
	}
	// Nothing is written to this pipe. It ends when the supervisor does.
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	defer w.Close()
	pid, exited, err := c.reaper.start(binary, append([]string{wardenName}, c.tree.Dirs()...), &syscall.ProcAttr{
		Files: []uintptr{r.Fd(), uintptr(syscall.Stdout), uintptr(syscall.Stderr)},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	_ = r.Close()
	if err != nil {
		return fmt.Errorf("start the warden: %w", err)
	}
	wakeup.Poke(posted)
	select {
	case status := <-exited:
		_, reason := describeExit(status)
		return fmt.Errorf("the warden ended: %s", reason)
	case <-c.dismissed:
		_ = syscall.Kill(pid, syscall.SIGKILL)
		<-exited
		return nil
	}
}

// close is for when no attempt runs any more.
func (c *confinement) close() {
	if c.tree != nil {
		logFailure(c.tree.Close())
	}
	close(c.dismissed)
	c.guarding.Wait()
}

func ward(dirs []string) error {
	setProcessName(wardenName)
	_, _ = io.Copy(io.Discard, os.Stdin)
	return cgroup.Destroy(dirs...)
}

func logFailure(err error) {
	if err != nil {
		log.Print(err)
	}
}
