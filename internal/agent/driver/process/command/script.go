package command

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/agent/driver"
)

// A script that was saved on Windows fails with an error that points elsewhere, or, worse,
// runs with a carriage return in its file names and exits 0. So its task fails, with the cause:
// before it starts or, if an earlier command could have fetched or converted the script, once it has ended.

// shells take a carriage return for part of a word. Python, Perl and most others do not.
var shells = []string{"sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"}

func isShell(path string) bool { return slices.Contains(shells, filepath.Base(path)) }

// wrappers run the command that follows their own arguments.
var wrappers = []string{
	"env", "nice", "ionice", "nohup", "setsid", "stdbuf",
	"taskset", "time", "timeout", "chrt", "numactl", "sudo", "flock",
}

// script is a file that a command runs.
type script struct {
	name, path string
	// shell is the program that reads it, or "" if the kernel executes it.
	shell string
	// late means that an earlier command may have changed it.
	late bool
}

func (s script) check() *driver.CommandError {
	if s.shell == "" {
		if fault := executableFault(s.path); fault != "" {
			return NotExecutable(s.name, fault)
		}
	} else if fault := shellScriptFault(s.path); fault != "" {
		return notRunnable(fmt.Sprintf("script %q cannot be run by %s: %s", s.name, s.shell, fault))
	}
	return nil
}

func notRunnable(reason string) *driver.CommandError {
	return &driver.CommandError{Code: exitNotExecutable, Reason: reason}
}

// LateScripts are those that were broken or missing when a command started, and that it had time to mend.
// One that was sound is left out, since it may be saved again while the command runs.
type LateScripts []script

// CheckScripts looks at the program that was found for c, and at the scripts that c gives to a shell.
func CheckScripts(program string, c Line) (late LateScripts, _ error) {
	var f finder
	f.program(program, c)
	if f.inlineFault != nil {
		return nil, f.inlineFault
	}
	for _, s := range f.found {
		fault := s.check()
		if fault != nil && !s.late {
			return nil, fault
		}
		if s.late && (fault != nil || !exists(s.path)) {
			late = append(late, s)
		}
	}
	return late, nil
}

// Check is for a command that has ended. It returns the fault of the first script that is broken, or nil.
func (scripts LateScripts) Check() *driver.CommandError {
	for _, s := range scripts {
		if fault := s.check(); fault != nil {
			return fault
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// finder lists the scripts that a command runs.
type finder struct {
	found []script
	// late means that a command that may change files has come before.
	late bool
	// inlineFault is set if the argument of a "sh -c" is itself broken.
	inlineFault error
}

func (f *finder) add(s script) {
	s.late = f.late
	f.found = append(f.found, s)
}

// command follows a command whose program has yet to be found. A shell says so itself if there is none.
func (f *finder) command(c Line) {
	if name := c.Args[0]; strings.Contains(name, "/") || isShell(name) {
		f.program(inDir(c.Dir, name), c)
	} else if paths, err := lookPath(name, c.Env, c.Dir, false); err == nil {
		f.program(paths[0], c)
	}
}

func (f *finder) program(path string, c Line) {
	if slices.Contains(wrappers, filepath.Base(path)) {
		f.wrapped(c)
		return
	}
	if !isShell(path) {
		f.add(script{name: c.Args[0], path: path})
		return
	}
	switch text, inline := scriptArgument(c.Args[1:]); {
	// "$(cat job.sh)" drops the last line feed.
	case inline && commandEndsInCR(text+"\n"):
		f.inlineFault = notRunnable(fmt.Sprintf("the script given to %s -c cannot be run: %s", c.Args[0], hasCRLF))
	case inline:
		w := inlineWalk{finder: f, script: parseShell(text), Line: c}
		w.list(w.script.Stmts, true)
	case text != "":
		f.add(script{name: text, path: inDir(c.Dir, text), shell: c.Args[0]})
	}
}

func inDir(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// wrapped takes the first of a wrapper's arguments that names a program for its command.
func (f *finder) wrapped(c Line) {
	isEnv := filepath.Base(c.Args[0]) == "env"
	// The first operand of flock is the file to lock.
	needsLock := filepath.Base(c.Args[0]) == "flock"
	for len(c.Args) > 1 {
		previous := c.Args[0]
		word := c.Args[1]
		c.Args = c.Args[1:]
		switch {
		case isEnv && (previous == "-C" || previous == "--chdir"):
			c.Dir = inDir(c.Dir, word)
		case strings.HasPrefix(word, "-") || strings.Contains(word, "="):
		case needsLock:
			needsLock = false
		default:
			if paths, err := lookPath(word, c.Env, c.Dir, false); err == nil {
				f.program(paths[0], c)
				return
			}
		}
	}
}

// scriptArgument returns the file that a shell with these arguments reads, or with -c the script itself, or "".
func scriptArgument(args []string) (script string, inline bool) {
	for i := 0; i < len(args); i++ {
		arg := args[i]
		switch {
		case strings.HasPrefix(arg, "--"):
			continue
		case !strings.HasPrefix(arg, "-") && !strings.HasPrefix(arg, "+"):
			return arg, inline
		case strings.Contains(arg, "n"):
			// The script is only checked for its syntax.
			return "", false
		case strings.Contains(arg, "s"):
			// The commands come from standard input.
			return "", false
		case strings.ContainsAny(arg, "oO"):
			// The next argument is the name of an option.
			i++
		}
		inline = inline || strings.Contains(arg, "c")
	}
	return "", false
}
