package supervisor

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// execPatience is how long a process may show no environment, as it does while it loads a program.
const execPatience = 8 * time.Millisecond

// identityOf returns the variables that tell a task's attempt from the others on its host.
func identityOf(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(variable string) bool {
		return !strings.HasPrefix(variable, "BILLET_TASK=") && !strings.HasPrefix(variable, "BILLET_ATTEMPT=")
	})
}

// detached lists the attempt's processes that have left its process group.
func (p *process) detached() []int {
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
func (p *process) detachedInSession() (pids []int) {
	if len(p.identity) == 0 {
		return nil
	}
	supervisor := os.Getpid()
	groups := map[int][]int{}
	for _, pid := range allProcesses() {
		if session, err := unix.Getsid(pid); err != nil || session != supervisor {
			continue
		}
		group, err := syscall.Getpgid(pid)
		if err != nil || group == p.pid || group == supervisor || p.reaper.awaits(group) {
			continue
		}
		if info, ok := inspect(pid); ok && info.alive() {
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

func (p *process) hasIdentity(pid int) bool {
	env, err := environment(pid)
	for pause := time.Millisecond; err == nil && len(env) == 0 && pause < execPatience; pause *= 2 {
		time.Sleep(pause)
		env, err = environment(pid)
	}
	variables := strings.Split(string(env), "\x00")
	for _, wanted := range p.identity {
		if !slices.Contains(variables, wanted) {
			return false
		}
	}
	return true
}
