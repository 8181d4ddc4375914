// Package process is the driver that runs an attempt as a child process, in a process group of
// its own and, where the host has them, in a cgroup. It decides what becomes of the background
// processes that outlive the main one.
//
// Its behaviour is tested through a real supervisor, in package supervisor.
package process

import (
	"errors"
	"log"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/driver/container"
	"github.com/billet-sched/billet/internal/agent/driver/process/oom"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
)

// Driver implements driver.Driver. It waits for all the program's children, so a program
// may have only one, and cannot also wait for a child through os/exec.
type Driver struct {
	reaper     *reaper
	cgroups    *cgroups
	containers *container.Host
	// sandboxes is nil unless owners are kept apart.
	sandboxes *sandbox.Pool
	// oomKills is for the attempts that get no memory cgroup.
	oomKills oom.Watcher
}

// New returns the driver of the calling process, which must lead its own session. name labels its cgroups.
// No other live process may use it, and the cgroups that dead ones left under it are destroyed.
func New(name string) *Driver {
	// Under nohup or a shell's & these signals arrive ignored, and tasks would
	// inherit that. A handled signal goes back to its default on exec.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT)
	if err := adoptOrphans(); err != nil {
		log.Printf("cannot adopt the orphans of tasks: %v", err)
	}
	reaper := startReaper()
	return &Driver{reaper: reaper, cgroups: newCgroups(name, reaper), containers: &container.Host{Fork: reaper.start}}
}

// Prepare gives the attempt its cgroup and its container, if it is to have them.
func (d *Driver) Prepare(attempt driver.Attempt) (driver.Instance, error) {
	group, err := d.cgroups.acquire(attempt.Limits)
	if err != nil {
		return nil, err
	}
	p := &instance{
		Attempt:  attempt,
		driver:   d,
		cgroup:   group,
		identity: identityOf(attempt.Env),
		stop:     make(chan struct{}, 1),
		kill:     make(chan struct{}),
		aborted:  make(chan struct{}),
	}
	if err := errors.Join(p.prepareContainer(), p.joinSandbox()); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Recover destroys the attempt's cgroup, and kills its process group if that is still the attempt's.
func (d *Driver) Recover(pid int, h driver.Handle) {
	logFailure(cgroup.Destroy(h.Cgroups...))
	if pid > 1 && ownsGroup(pid, h) {
		killGroup(pid)
	}
}

// ownsGroup guards against an id that has been used again. The group's leader may
// be gone, but a group never changes its session.
func ownsGroup(pid int, h driver.Handle) bool {
	live := slices.DeleteFunc(proc.Members(pid), func(p proc.Info) bool { return p.Zombie })
	foreign := func(p proc.Info) bool {
		return p.Session != h.Session || p.PID == pid && p.Birth != h.Birth
	}
	return len(live) > 0 && !slices.ContainsFunc(live, foreign)
}

// RemoveAbandonedContainers removes what dead supervisors' containers have left in a directory. It must come before any Prepare.
func (d *Driver) RemoveAbandonedContainers(dir string) { d.containers.RemoveAbandoned(dir) }

// Close removes the driver's sandboxes and cgroups, and waits for its containers to be removed.
func (d *Driver) Close() {
	if d.sandboxes != nil {
		d.sandboxes.Close()
	}
	d.cgroups.close()
	d.containers.Close()
}

func logFailure(err error) {
	if err != nil {
		log.Print(err)
	}
}
