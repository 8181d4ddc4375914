package process

import (
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
)

// enclosure returns what lists all the attempt's processes, or nil if nothing holds them together.
func (p *instance) enclosure() (processes func() []int) {
	switch {
	case p.cgroup != nil:
		return p.cgroup.Processes
	case p.ownsContainer():
		return p.container.Processes
	}
	return nil
}

// liveProcesses lists the attempt's live processes, which include the main one until it exits.
func (p *instance) liveProcesses() (pids []int) {
	if all := p.enclosure(); all != nil {
		return all()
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

// A process shows no environment while it loads a program. It is given execTimeout for that,
// or up to slowExecTimeout while it shows no arguments either.
const (
	execTimeout     = 8 * time.Millisecond
	slowExecTimeout = 8 * time.Second
)

// identityOf returns the variables that tell a task's attempt from the others on its host.
func identityOf(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(variable string) bool {
		return !strings.HasPrefix(variable, "BILLET_TASK=") && !strings.HasPrefix(variable, "BILLET_ATTEMPT=")
	})
}

// detached lists the attempt's processes that have left its process group.
func (p *instance) detached() []int {
	all := p.enclosure()
	if all == nil {
		return p.detachedInSession()
	}
	return slices.DeleteFunc(all(), func(pid int) bool {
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
	for _, group := range p.unownedGroups() {
		if slices.ContainsFunc(group, p.hasIdentity) {
			pids = append(pids, idsOf(group)...)
		}
	}
	return pids
}

// unownedGroups describes the live processes of the attempt's session by process group. That session is the supervisor's,
// unless the attempt leads one.
// It leaves out the supervisor's own group, and the main group of each attempt.
func (p *instance) unownedGroups() map[int][]proc.Info {
	ownSession, _ := unix.Getsid(0)
	if p.leadsSession() {
		ownSession = p.pid
	}
	ownGroup := syscall.Getpgrp()
	groups := map[int][]proc.Info{}
	for _, pid := range proc.All() {
		if session, err := unix.Getsid(pid); err != nil || session != ownSession {
			continue
		}
		group, err := syscall.Getpgid(pid)
		if err != nil || group == p.pid || group == ownGroup || p.driver.reaper.awaits(group) {
			continue
		}
		if info, ok := proc.Inspect(pid); ok && info.Alive() {
			groups[group] = append(groups[group], info)
		}
	}
	return groups
}

// processesToRank lists the processes for oom.Rank. Without a cgroup it follows parents as well as the
// environment, since a replica has no identity, and one process left unranked gets other attempts killed in its place.
func (p *instance) processesToRank() []int {
	if all := p.enclosure(); all != nil {
		return all()
	}
	pids := idsOf(proc.Members(p.pid))
	belongs := func(member proc.Info) bool {
		return slices.Contains(pids, member.Parent) || len(p.identity) > 0 && p.hasIdentity(member)
	}
	groups := p.unownedGroups()
	// Each group that is added may hold the parent of another.
	for added := true; added; {
		added = false
		for id, group := range groups {
			if slices.ContainsFunc(group, belongs) {
				pids = append(pids, idsOf(group)...)
				delete(groups, id)
				added = true
			}
		}
	}
	return pids
}

func idsOf(processes []proc.Info) (pids []int) {
	for _, info := range processes {
		pids = append(pids, info.PID)
	}
	return pids
}

func isLoading(pid int) bool {
	args, _ := proc.CommandLine(pid)
	info, _ := proc.Inspect(pid)
	return strings.Join(args, "") == "" && (info.Runnable || info.InDiskWait)
}

func (p *instance) hasIdentity(member proc.Info) bool {
	env, err := proc.Environment(member.PID)
	for pause, limit := time.Millisecond, execTimeout; err == nil && len(env) == 0 && pause < limit; pause *= 2 {
		time.Sleep(pause)
		limit = execTimeout
		if isLoading(member.PID) {
			limit = slowExecTimeout
		}
		env, err = proc.Environment(member.PID)
	}
	variables := strings.Split(string(env), "\x00")
	for _, wanted := range p.identity {
		if !slices.Contains(variables, wanted) {
			return false
		}
	}
	return true
}
