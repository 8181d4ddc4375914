package container

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	oci "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/pkg/api"
)

// These exist in a bundle's mount namespace. The bundle covers a directory that every host has, that every
// user can pass through, and in which neither the runtime nor any path that is allowed to be mounted can lie.
const (
	bundleDir = "/dev/pts"
	rootDir   = bundleDir + "/root"
	stateDir  = bundleDir + "/state"
)

// runtimeTimeout ends a runtime that the image or the container's processes keep from finishing.
const runtimeTimeout = time.Minute

// Process is a process to start in a container.
type Process struct {
	Args, Env []string
	// Files are its standard streams, unless it has a Terminal. Descriptor 0 stands for /dev/null.
	Files    []uintptr
	Terminal *api.Terminal
	// Fork starts the runtime in the cgroup that the process is to have.
	Fork Fork
	// Abort ends the runtime when it closes, since the container's processes can keep that from finishing.
	Abort <-chan struct{}
}

// Started is a process that leads a session of its own. The runtime has exited, and left it to the nearest subreaper.
type Started struct {
	PID int
	// Terminal is the master side of its terminal, if it has one.
	Terminal *os.File
}

// RuntimeError is a failure that the runtime reports. It does not show whose fault that is.
type RuntimeError struct{ Message string }

func (e *RuntimeError) Error() string { return e.Message }

// Run starts the container's main process.
func (c *Container) Run(p Process) (Started, error) {
	return c.start(p, c.withSpec("run", "--detach"))
}

// Exec starts another process, while the main one runs.
func (c *Container) Exec(p Process) (Started, error) {
	return c.start(p, func(dir string, process *oci.Process) ([]string, error) {
		file := filepath.Join(dir, "process.json")
		return []string{"exec", "--detach", "--process", file}, writeJSON(file, process)
	})
}

// describe writes the files for a call of the runtime to a directory, and returns the command with its flags.
type describe func(dir string, process *oci.Process) ([]string, error)

// withSpec describes a command that makes the container.
func (c *Container) withSpec(command ...string) describe {
	return func(_ string, process *oci.Process) ([]string, error) {
		spec := *c.spec
		spec.Process = process
		// A keyring for each container would count towards the user's small quota of keys.
		return append(command, "--no-new-keyring", "--bundle", bundleDir), writeJSON(bundleDir+"/config.json", spec)
	}
}

func writeJSON(file string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(file, text, 0o600)
}

func (c *Container) start(p Process, describe describe) (started Started, err error) {
	if err := checkText(p); err != nil {
		return Started{}, err
	}
	process := *c.spec.Process
	process.Args = p.Args
	process.Env = p.Env
	if p.Terminal != nil {
		process.Terminal = true
		process.ConsoleSize = &oci.Box{Height: uint(p.Terminal.Rows), Width: uint(p.Terminal.Columns)}
		p.Files = make([]uintptr, 3)
	}
	err = c.inBundle(func() error {
		if err := checkRoot(); err != nil {
			return err
		}
		dir := filepath.Join(bundleDir, rand.Text())
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		args, err := describe(dir, &process)
		if err != nil {
			return err
		}
		if p.Terminal == nil {
			started.PID, err = c.call(p, dir, args)
			return err
		}
		socket := filepath.Join(dir, "console")
		started.Terminal, err = receiveTerminal(socket, func() (err error) {
			started.PID, err = c.call(p, dir, append(args, "--console-socket", socket))
			return err
		})
		return err
	})
	return started, err
}

// call runs the runtime to its end, with its files in dir, and returns the id of the process that it has started.
func (c *Container) call(p Process, dir string, command []string) (int, error) {
	runtime := c.attempt.Container.Runtime
	logFile := filepath.Join(dir, "log")
	pidFile := filepath.Join(dir, "pid")
	args := []string{runtime, "--root", stateDir, "--log", logFile, "--log-format", "json", withoutCgroups(runtime)}
	args = append(append(args, command...), "--pid-file", pidFile, "billet")
	null, err := openNull()
	if err != nil {
		return 0, err
	}
	defer null.Close()
	files := make([]uintptr, len(p.Files))
	for i, fd := range p.Files {
		files[i] = cmp.Or(fd, null.Fd())
	}
	pid, exited, err := p.Fork(runtime, args, &syscall.ProcAttr{
		Dir:   "/",
		Env:   []string{"PATH=" + defaultPath},
		Files: files,
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return 0, fmt.Errorf("start %s: %w", runtime, err)
	}
	var exit proc.Exit
	select {
	case exit = <-exited:
	case <-p.Abort:
		err = refusal("it was stopped before it started")
	case <-time.After(runtimeTimeout):
		err = &RuntimeError{fmt.Sprintf("%s did not finish within %s", filepath.Base(runtime), runtimeTimeout)}
	}
	if err != nil {
		_ = syscall.Kill(-pid, syscall.SIGKILL)
		<-exited
		return 0, err
	}
	if code, reason := exit.Describe(); code != 0 {
		return 0, &RuntimeError{cmp.Or(lastError(logFile), filepath.Base(runtime)+" "+reason)}
	}
	text, err := os.ReadFile(pidFile)
	pid, _ = strconv.Atoi(string(bytes.TrimSpace(text)))
	if pid <= 1 {
		return 0, errors.Join(fmt.Errorf("%s named no process", runtime), err)
	}
	return pid, nil
}

// withoutCgroups returns the flag with which a runtime leaves its process in the cgroup that it was born in.
// runc has none for that, but does so as it would for a user who may not change any cgroup.
func withoutCgroups(runtime string) string {
	if resolved, _ := filepath.EvalSymlinks(runtime); filepath.Base(resolved) == "crun" {
		return "--cgroup-manager=disabled"
	}
	return "--rootless=true"
}

// lastError returns the last error in a runtime's log, or "".
func lastError(logFile string) (message string) {
	text, _ := os.ReadFile(logFile)
	for line := range bytes.Lines(text) {
		var entry struct{ Level, Msg string }
		if json.Unmarshal(line, &entry) == nil && (entry.Level == "error" || entry.Level == "fatal") {
			message = entry.Msg
		}
	}
	return message
}
