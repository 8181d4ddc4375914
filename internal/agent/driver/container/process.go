package container

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
)

const (
	// defaultPath is Docker's, for an image that sets none.
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// defaultOwn is where the attempt's own directory appears in an image without a WORKDIR.
	defaultOwn = "/work"
	// tempDir is part of the container's root, and so the container's own.
	tempDir = "/tmp"
)

// commandOf joins an entrypoint and a command as docker run does.
func commandOf(attempt driver.Attempt) ([]string, error) {
	entrypoint := attempt.Root.Entrypoint
	command := attempt.Root.Cmd
	if len(attempt.Entrypoint) > 0 {
		entrypoint = attempt.Entrypoint
		command = nil
	}
	if slices.Equal(entrypoint, []string{""}) {
		entrypoint = nil
	}
	if len(attempt.Command) > 0 {
		command = attempt.Command
	}
	args := slices.Concat(entrypoint, command)
	if len(args) == 0 {
		return nil, refusal("it has no command, and its image has neither an ENTRYPOINT nor a CMD that applies")
	}
	return args, nil
}

// Environment returns the variables of a process that the agent has given env. main is
// the container's main process, by its id on the host, or zero if that has yet to start.
func (c *Container) Environment(env []string, main int) []string {
	hostname, _ := os.Hostname()
	variables := map[string]string{
		"PATH":     defaultPath,
		"HOME":     cmp.Or(c.attempt.Root.User.Home, "/"),
		"HOSTNAME": hostname,
		"TMPDIR":   tempDir,
	}
	// The spec has only the variables of the container's devices.
	for _, entry := range slices.Concat(c.attempt.Root.Env, env, c.spec.Process.Env) {
		if name, value, _ := strings.Cut(entry, "="); name != "" {
			variables[name] = value
		}
	}
	if c.attempt.Task {
		variables["BILLET_TASK_DIR"] = c.own
	}
	if main != 0 {
		variables["BILLET_PID"] = strconv.Itoa(sandbox.InnerPID(main))
	}
	var list []string
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		list = append(list, name+"="+variables[name])
	}
	return list
}

// checkText refuses what would not reach the process unchanged, since the runtime reads JSON.
func checkText(p Process) error {
	unfit := func(text string) bool { return !utf8.ValidString(text) || strings.Contains(text, "\x00") }
	if slices.ContainsFunc(p.Args, unfit) {
		return refusal("an argument of its command is not text in UTF-8, which a container runtime needs")
	}
	if i := slices.IndexFunc(p.Env, unfit); i >= 0 {
		name, _, _ := strings.Cut(p.Env[i], "=")
		return refusal("its variable %q is not text in UTF-8, which a container runtime needs", name)
	}
	return nil
}

// StopSignal returns the signal with which the image asks to be stopped, which by default is SIGTERM.
func (c *Container) StopSignal() syscall.Signal {
	// The real-time signals are numbered as the C library has them.
	const firstRealTime, lastSignal = 34, 64
	name := strings.TrimPrefix(strings.ToUpper(c.attempt.Root.StopSignal), "SIG")
	number, _ := strconv.Atoi(name)
	if offset, ok := strings.CutPrefix(name, "RTMIN"); ok {
		number, _ = strconv.Atoi(offset)
		number += firstRealTime
	}
	if number > 0 && number <= lastSignal {
		return syscall.Signal(number)
	}
	return cmp.Or(unix.SignalNum("SIG"+name), syscall.SIGTERM)
}
