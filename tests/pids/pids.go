// Package pids lets a test find a process of a task's. In a sandbox, the id that a process has
// for itself is not the host's, and other sandboxes have the same ids. So the script prints a
// longer name for the process, with Of, and the test reads that with Parse.
package pids

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	ps "github.com/shirou/gopsutil/v4/process"
)

// Self is Of for the shell that runs the script.
var Self = Of("$$")

// Of returns a shell word that names a process, given one for its id, such as "$!".
// The word has no single quote. What it expands to is fit for a file's name.
func Of(pid string) string {
	return fmt.Sprintf(`%s,$(cut -d" " -f22 /proc/%[1]s/stat 2>/dev/null),$(stat -Lc %%i /proc/self/ns/pid 2>/dev/null)`, pid)
}

// Process is equal to another only if both are the same process.
type Process struct {
	// PID is the id by which the process knows itself.
	PID int
	// The kernel uses a namespace's number again, so the time of the start is needed too.
	// Both are empty on a system without /proc.
	started, namespace string
}

// Parse reads what a word from Of has expanded to.
func Parse(text string) (Process, error) {
	fields := strings.Split(strings.TrimSpace(text), ",")
	pid, err := strconv.Atoi(fields[0])
	if err != nil || len(fields) != 3 {
		return Process{}, fmt.Errorf("%q names no process", text)
	}
	return Process{PID: pid, started: fields[1], namespace: fields[2]}, nil
}

// Read is Parse for a file, which must have a whole line.
func Read(path string) (Process, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return Process{}, err
	}
	line, _, whole := strings.Cut(string(text), "\n")
	if !whole {
		return Process{}, fmt.Errorf("%s has no whole line", path)
	}
	return Parse(line)
}

// HostPID returns the id by which the test knows the process, or 0 if that no longer exists.
func (p Process) HostPID() int {
	if p.namespace == "" {
		if errors.Is(syscall.Kill(p.PID, 0), syscall.ESRCH) {
			return 0
		}
		return p.PID
	}
	dirs, _ := filepath.Glob("/proc/[0-9]*") // The pattern is valid.
	for _, dir := range dirs {
		if p.isAt(dir) {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			return pid
		}
	}
	return 0
}

// isAt reports whether a directory in /proc is the process's. The directory may vanish at any time.
func (p Process) isAt(dir string) bool {
	namespace, _ := os.Readlink(dir + "/ns/pid")
	if namespace != "pid:["+p.namespace+"]" {
		return false
	}
	// The time of the start is the twentieth field after the name, which is in brackets.
	stat, _ := os.ReadFile(dir + "/stat")
	fields := strings.Fields(string(stat)[strings.LastIndex(string(stat), ")")+1:])
	if len(fields) < 20 || fields[19] != p.started {
		return false
	}
	// This line has the process's id in each namespace, and ends with its own.
	status, _ := os.ReadFile(dir + "/status")
	_, ids, _ := strings.Cut(string(status), "\nNSpid:")
	ids, _, _ = strings.Cut(ids, "\n")
	return strings.HasSuffix(ids, "\t"+strconv.Itoa(p.PID))
}

// Alive reports whether the process still exists, if only as a zombie.
func (p Process) Alive() bool { return p.HostPID() != 0 }

// Kill sends SIGKILL to a process that must exist.
func (p Process) Kill() error {
	pid := p.HostPID()
	if pid == 0 {
		return fmt.Errorf("kill %v: %w", p, syscall.ESRCH)
	}
	return syscall.Kill(pid, syscall.SIGKILL)
}

// Parent returns the host's id of the process's parent. For a task, that is the supervisor.
func (p Process) Parent() (int, error) {
	parent, err := (&ps.Process{Pid: int32(p.HostPID())}).Ppid()
	if err == nil && parent <= 1 {
		err = fmt.Errorf("%v is an orphan", p)
	}
	return int(parent), err
}
