package process

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
)

// liveProcesses lists the attempt's live processes, which include the main one until it exits.
func (p *instance) liveProcesses() (pids []int) {
	if p.cgroup != nil {
		return p.cgroup.Processes()
	}
	// A process can leave the group between the two searches, but not join it.
	if syscall.Kill(-p.pid, 0) == nil {
		for _, member := range proc.Members(p.pid) {
			if member.Alive() {
				pids = append(pids, member.PID)
			}
		}
	}
	return append(pids, p.detached()...)
}

// execTimeout is how long a process may show no environment, as it does while it loads a program.
const execTimeout = 8 * time.Millisecond

// identityOf returns the variables that tell a task's attempt from the others on its host.
func identityOf(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(variable string) bool {
		return !strings.HasPrefix(variable, "BILLET_TASK=") && !strings.HasPrefix(variable, "BILLET_ATTEMPT=")
	})
}

// detached lists the attempt's processes that have left its process group.
func (p *instance) detached() []int {
	if p.cgroup == nil {
		return p.detachedInSession()
	}
	return slices.DeleteFunc(p.cgroup.Processes(), func(pid int) bool {
		group, err := syscall.Getpgid(pid)
		return err != nil || group == p.pid
	})
}

// detachedInSession stands in for a cgroup. It finds the process groups that a task has made, as the
// timeout command and a shell's job control do, by their environment. It leaves a daemon alone,
// since that has left the session too.
func (p *instance) detachedInSession() (pids []int) {
	if len(p.identity) == 0 {
		return nil
	}
	supervisor := os.Getpid()
	groups := map[int][]int{}
	for _, pid := range proc.All() {
		if session, err := unix.Getsid(pid); err != nil || session != supervisor {
			continue
		}
		group, err := syscall.Getpgid(pid)
		if err != nil || group == p.pid || group == supervisor || p.driver.reaper.awaits(group) {
			continue
		}
		if info, ok := proc.Inspect(pid); ok && info.Alive() {
			groups[group] = append(groups[group], pid)
		}
	}
	for _, group := range groups {
		if slices.ContainsFunc(group, p.hasIdentity) {
			pids = append(pids, group...)
		}
	}
	return pids
}

func (p *instance) hasIdentity(pid int) bool {
	env, err := proc.Environment(pid)
	for pause := time.Millisecond; err == nil && len(env) == 0 && pause < execTimeout; pause *= 2 {
		time.Sleep(pause)
		env, err = proc.Environment(pid)
	}
	variables := strings.Split(string(env), "\x00")
	for _, wanted := range p.identity {
		if !slices.Contains(variables, wanted) {
			return false
		}
	}
	return true
}
