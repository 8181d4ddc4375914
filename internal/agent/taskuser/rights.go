package taskuser

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/reexec"
	"github.com/billet-sched/billet/internal/protocol/codec"
)

// ProbeName is the argv[0] of the process that finds out what a User may do.
const ProbeName = "billet-probe"

// Rights is what a user may do with a file. Write includes an owner's right to change the mode.
type Rights struct{ Read, Write, Search, Own bool }

type probe struct {
	User  User
	Paths []string
}

// Rights asks the kernel, from a process that has become the user, so that access
// control lists and every directory on the way count.
func (u *User) Rights(paths ...string) (map[string]Rights, error) {
	binary, err := reexec.Binary()
	if err != nil {
		return nil, err
	}
	var stderr bytes.Buffer
	cmd := &exec.Cmd{
		Path:   binary,
		Args:   []string{ProbeName},
		Env:    []string{"GORACE=atexit_sleep_ms=0"},
		Stdin:  bytes.NewReader(codec.MustMarshal(probe{*u, paths})),
		Stderr: &stderr,
	}
	answer, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("become user %s: %w: %s", u.Name, err, bytes.TrimSpace(stderr.Bytes()))
	}
	var rights map[string]Rights
	err = codec.ReadFrame(bytes.NewReader(answer), new(bytes.Buffer), &rights)
	return rights, err
}

// RunProbe is the main function of the probe process.
func RunProbe([]string) error {
	question, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	var p probe
	if err := codec.Unmarshal(question, &p); err != nil {
		return err
	}
	if err := p.User.Become(); err != nil {
		return err
	}
	rights := map[string]Rights{}
	for _, path := range p.Paths {
		var stat unix.Stat_t
		own := unix.Stat(path, &stat) == nil && int(stat.Uid) == p.User.UID
		may := func(mode uint32) bool { return unix.Access(path, mode) == nil }
		rights[path] = Rights{Read: may(unix.R_OK), Write: own || may(unix.W_OK), Search: may(unix.X_OK), Own: own}
	}
	return codec.WriteFrame(os.Stdout, rights)
}
