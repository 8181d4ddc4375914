package process

import (
	"os"
	"strings"

	"github.com/billet-sched/billet/internal/agent/driver/process/command"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
)

// classifier returns the role of a process, whose Dirs it fills in. workingDir leads to the process's own.
type classifier func(workingDir string, process command.Process) command.Role

// classify is the attempt's classifier. It reads scripts as the attempt's sandbox or container shows them.
func (p *instance) classify(workingDir string, process command.Process) command.Role {
	process.Dirs = []string{workingDir, p.Dir}
	if p.sandbox == nil && p.container == nil {
		return process.Role()
	}
	target, _ := os.Readlink(workingDir)
	process.Dirs[0] = p.sandbox.HostPath(target)
	role := command.Work
	_ = p.look(func() error {
		role = process.Role()
		return nil
	})
	return role
}

// findSidecars fills in a sample's servers, monitors, sidecars and roles.
func (a activity) findSidecars(earlier activity, classify classifier) {
	for pid, p := range a.processes {
		if p.Sockets.Listening {
			a.markTree(pid, a.servers)
			a.markPipeline(pid, a.sidecars)
		}
		// A subshell can be recognised only at some moments, so it keeps its role until it loads another program.
		before := earlier.processes[pid]
		if before.Birth == p.Birth && before.Forked == p.Forked && before.Name == p.Name {
			a.roles[pid] = earlier.roles[pid]
		}
		if a.roles[pid] == command.Work {
			a.roles[pid] = a.roleOf(p, classify)
		}
		if a.roles[pid] != command.Work {
			a.markTree(pid, a.endless)
			a.markPipeline(pid, a.sidecars)
		}
		if a.roles[pid] == command.Monitor || command.IsMonitor(p.Name) {
			a.markPipeline(pid, a.monitors)
			a.markPipeline(pid, a.sidecars)
		}
	}
}

func (a activity) roleOf(p proc.Activity, classify classifier) command.Role {
	parent, hasParent := a.processes[p.Parent]
	// A subshell is part of its parent's job, and a loop under the timeout command does end.
	if hasParent && (p.Forked || parent.Name == "timeout") {
		return command.Work
	}
	args, dir := proc.CommandLine(p.PID)
	env, _ := proc.Environment(p.PID)
	return classify(dir, command.Process{
		Args:   args,
		Env:    strings.Split(string(env), "\x00"),
		Forked: p.Forked,
		Sleep:  a.sleepUnder(p.PID),
	})
}

// sleepUnder returns the argument of a sleep command that a process or one of its subshells has started, or "".
func (a activity) sleepUnder(pid int) string {
	for _, child := range a.children[pid] {
		var found string
		if p := a.processes[child]; p.Forked {
			found = a.sleepUnder(child)
		} else if args, _ := proc.CommandLine(child); p.Name == "sleep" && len(args) > 1 {
			found = args[1]
		}
		if found != "" {
			return found
		}
	}
	return ""
}

// markTree adds a process and its descendants to a set.
func (a activity) markTree(pid int, set map[int]bool) {
	set[pid] = true
	for _, child := range a.children[pid] {
		if !set[child] {
			a.markTree(child, set)
		}
	}
}

// markPipeline adds a process to a set, with its descendants and the filters that any of them print to.
func (a activity) markPipeline(pid int, set map[int]bool) {
	set[pid] = true
	writer := a.processes[pid]
	for other, p := range a.processes {
		reads := p.Input != "" && (p.Input == writer.Output || p.Input == writer.Errors)
		if !set[other] && (reads || p.Parent == pid) {
			a.markPipeline(other, set)
		}
	}
}
