// Package command finds the program that a command names, as a shell would, and says why one
// cannot be run. It tells the command's own faults, which fail a task, from the host's, which do not.
package command

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
)

// Line is a command, with the environment and directory that give its words their meaning.
type Line struct {
	Args []string
	Env  []string
	Dir  string
	// InImage means that its paths are those of a container.
	InImage bool
}

// The exit codes that a shell gives to a command that it cannot run.
const (
	exitNotExecutable = 126
	exitNotFound      = 127
)

// NotExecutable is the failure of a command that exists.
func NotExecutable(name string, why any) *driver.CommandError {
	return notRunnable(fmt.Sprintf("command %q cannot be executed: %v", name, why))
}

// Find returns the files to try for a command, in order. With all, it lists every match in the PATH,
// since a user other than the caller may be unable to execute the first.
func Find(c Line, all bool) ([]string, error) {
	paths, err := lookPath(c.Args[0], c.Env, c.Dir, all)
	if err != nil {
		// A relative command cannot be found in a directory that has gone.
		if _, dirErr := os.Stat(c.Dir); dirErr != nil {
			return nil, dirErr
		}
		if missing, ok := errors.AsType[*driver.CommandError](err); ok && c.InImage && missing.Code == exitNotFound {
			missing.Reason = fmt.Sprintf("command %q not found in its image%s", c.Args[0], splitHint(c.Args[0]))
		}
		return nil, err
	}
	return paths, nil
}

// lookPath finds name as a shell in dir with env would. exec.LookPath would consult
// the supervisor's own PATH and directory instead.
func lookPath(name string, env []string, dir string, all bool) (found []string, _ error) {
	candidates := []string{name}
	hint := ""
	if !strings.Contains(name, "/") {
		candidates = nil
		hint = " in its PATH" + splitHint(name)
		for _, entry := range filepath.SplitList(getenv(env, "PATH")) {
			candidates = append(candidates, filepath.Join(entry, name))
		}
	} else if !filepath.IsAbs(name) {
		hint = "; a relative path starts from the process's own directory, which at first holds only its inputs"
	}

	var failure error
	for _, path := range candidates {
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		info, err := os.Stat(path)
		switch {
		case err == nil && !info.IsDir() && unix.Access(path, unix.X_OK) == nil:
			found = append(found, path)
			if !all {
				return found, nil
			}
		case err != nil && !isCommandFault(err):
			// The command may well be there, on a file system that is failing.
			failure = err
		case failure != nil:
		case err == nil && !info.IsDir(), errors.Is(err, fs.ErrPermission) && len(candidates) == 1:
			failure = NotExecutable(name, "permission denied")
		case err == nil && strings.Contains(name, "/"):
			failure = NotExecutable(name, "it is a directory")
		}
	}
	if found != nil {
		return found, nil
	}
	if failure != nil {
		return nil, failure
	}
	return nil, &driver.CommandError{Code: exitNotFound, Reason: fmt.Sprintf("command %q not found%s", name, hint)}
}

func splitHint(name string) string {
	if strings.Contains(name, " ") {
		return "; a command is a list of words, so split it or use sh -c"
	}
	return ""
}

func getenv(env []string, name string) string {
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// isCommandFault reports whether a failure to find or execute a file is down to the file,
// its name or its arguments. Any other, such as EAGAIN or EIO, is the host's.
func isCommandFault(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return slices.Contains(badProgramErrors, errno) || slices.Contains([]syscall.Errno{
		syscall.E2BIG, syscall.EACCES, syscall.EINVAL, syscall.EISDIR, syscall.ELOOP, syscall.ENAMETOOLONG,
		syscall.ENOENT, syscall.ENOEXEC, syscall.ENOTDIR, syscall.EPERM, syscall.ETXTBSY,
	}, errno)
}

// StartError classifies the failure to start a file that is known to exist, with attr and in
// group, which may be nil. It returns a *driver.CommandError only if the command is at fault.
func StartError(name string, err error, attr *syscall.ProcAttr, group *cgroup.Group) error {
	if !isCommandFault(err) {
		return fmt.Errorf("create a process: %w", err)
	}
	if err := tryFork(*attr, group); err != nil {
		return fmt.Errorf("create a process in its cgroup and directory: %w", err)
	}
	return refusedByKernel(name, err)
}

// refusedByKernel explains why a command that exists was not executed.
func refusedByKernel(name string, err error) error {
	switch {
	case errors.Is(err, syscall.ENOENT):
		return &driver.CommandError{
			Code:   exitNotFound,
			Reason: fmt.Sprintf("the interpreter of command %q was not found; check its #! line", name),
		}
	case errors.Is(err, syscall.ENOEXEC):
		return NotExecutable(name, "it is neither a program for this machine nor a script with a #! line")
	case errors.Is(err, syscall.E2BIG):
		return NotExecutable(name, "its arguments and environment are too long for this host, together or one by one")
	}
	return NotExecutable(name, err)
}

// tryFork repeats a start without anything that the command's author chose.
func tryFork(attr syscall.ProcAttr, group *cgroup.Group) (err error) {
	attr.Env = nil
	if group == nil {
		return cgroup.TryFork(&attr)
	}
	if failure := group.Enter(attr.Sys, func() { err = cgroup.TryFork(&attr) }); failure != nil {
		return failure
	}
	return err
}
