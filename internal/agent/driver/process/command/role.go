package command

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// To the kernel, "while true; do date; sleep 1; done &" and "(sleep 600; kill $$) &" look like
// slow work that will end. Only the text of the script can tell them from it.

// Role says what would be lost by stopping a background process.
type Role int

// The roles, from the most that may be lost to the least.
const (
	// Work may end by itself with a result. It is the role of whatever is not recognised.
	Work Role = iota
	// Sidecar is an endless loop, or a watchdog.
	Sidecar
	// Monitor only reports on the host, whatever it costs to run.
	Monitor
)

var monitorPrograms = []string{
	"atop", "dstat", "free", "iostat", "iotop", "mpstat", "nvidia-smi",
	"pidstat", "sadc", "sar", "top", "vmstat", "watch",
}

// IsMonitor reports whether a program only reports on the host.
func IsMonitor(name string) bool { return slices.Contains(monitorPrograms, name) }

// Process is a running program.
type Process struct {
	Args []string
	// Env is the environment that it started with.
	Env []string
	// Dirs are where it may have started. A script can leave the directory that its name is relative to.
	Dirs []string
	// Forked means that it is a copy of the process that loaded the program, as a subshell is.
	Forked bool
	// Sleep is the argument of a sleep command that it has started, or "".
	Sleep string
}

var (
	interpreter = regexp.MustCompile(`^(python|perl)[0-9.]*$`)
	tailFollows = regexp.MustCompile(`^(-\w*[fF]|--follow)`)
)

// Role reads the process's arguments, and the script that they name.
func (p Process) Role() Role {
	if len(p.Args) == 0 {
		return Work
	}
	switch name := filepath.Base(p.Args[0]); {
	case isShell(name):
		return p.shellRole()
	case name == "tail" && slices.ContainsFunc(p.Args[1:], tailFollows.MatchString):
		return Sidecar
	case interpreter.MatchString(name) && !p.Forked && loopsForEver(p.interpretedText()):
		return Sidecar
	}
	return Work
}

// readScript returns the text of a script, or "" if it is not found or is too long to read whole.
func (p Process) readScript(name string) string {
	for _, dir := range append([]string{getenv(p.Env, "PWD")}, p.Dirs...) {
		path := inDir(dir, name)
		if !filepath.IsAbs(path) {
			continue
		}
		switch text := readHead(path, scriptHead); {
		case len(text) == scriptHead:
			return ""
		case len(text) > 0:
			return string(text)
		}
	}
	return ""
}

// interpretedText returns the program that Python or Perl was given, or "".
func (p Process) interpretedText() string {
	for i := 1; i < len(p.Args); i++ {
		switch arg := p.Args[i]; {
		case arg == "-m":
			return ""
		case slices.Contains([]string{"-c", "-e", "-E"}, arg) && i+1 < len(p.Args):
			return p.Args[i+1]
		case !strings.HasPrefix(arg, "-"):
			return p.readScript(arg)
		}
	}
	return ""
}
