package command

import (
	"regexp"

	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
)

// A watchdog, such as "(sleep 600; kill $$) &", counts as a sidecar however soon the main process exits.
// To the kernel it looks like "(sleep 600; cp result /shared) &", so only the shell's script can tell.

var (
	// watchdogGroup matches a group of commands that sleeps and then kills, and otherwise at most sleeps or prints.
	watchdogGroup = func() *regexp.Regexp {
		const arguments = `(?:[^;&|(){}\n\x60]|>&|\$\{\w+\}|\$\(date[^()]*\))*`
		const then = `(?:;|&&|\|\||\n)\s*`
		const harmless = `(?:` + then + `(?:sleep|echo|printf|p?kill|true|exit)\b` + arguments + `)*`
		return regexp.MustCompile(`[({]\s*sleep ` + arguments + harmless + then + `p?kill ` + arguments + harmless + `[;\s]*[)}]`)
	}()
	// sleepCommand captures the argument of a sleep, if that is a plain time.
	sleepCommand = regexp.MustCompile(`\bsleep\s+([0-9.]+[smhd]?)?`)
)

// InWatchdog reports whether a sleep process can only belong to a watchdog in its parent's script.
func InWatchdog(sleep proc.Info) bool {
	own, _ := proc.CommandLine(sleep.PID)
	shell, dir := proc.CommandLine(sleep.Parent)
	if len(own) < 2 || len(shell) == 0 || !isShell(shell[0]) {
		return false
	}
	script, inline := scriptArgument(shell[1:])
	if !inline {
		script = string(readHead(inDir(dir, script), scriptHead))
	}
	rest := watchdogGroup.ReplaceAllString(script, "")
	for _, match := range sleepCommand.FindAllStringSubmatch(rest, -1) {
		if match[1] == "" || match[1] == own[1] {
			return false
		}
	}
	return rest != script
}
