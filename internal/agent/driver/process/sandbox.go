package process

import (
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
)

// exitWorkdir is the code of an attempt whose workdir cannot be used, as when the agent finds that out.
const exitWorkdir = 125

const noteSandboxDied = "its sandbox's init was killed, and with it every process of its owner's on this host"

// Separate has every attempt run in its owner's sandbox. It must come before the first, as must SetPolicy.
// launches is how many attempts are started at once.
func (d *Driver) Separate(mode sandbox.Mode, launches int) (err error) {
	if err := d.containers.ReserveUserNamespace(); err != nil {
		log.Printf("no container can be made: %v", err)
	}
	d.sandboxes, err = sandbox.NewPool(mode, launches, d.reaper.start)
	return err
}

// SetPolicy says what the sandboxes hide, if there are any.
func (d *Driver) SetPolicy(policy sandbox.Policy) {
	if d.sandboxes != nil {
		d.sandboxes.SetPolicy(policy)
	}
}

// joinSandbox gives the attempt its place in a sandbox, if it is to have one. A container is one in itself.
func (p *instance) joinSandbox() (err error) {
	if p.driver.sandboxes == nil || p.Image != "" {
		return nil
	}
	request := sandbox.Request{Owner: p.Owner, Home: p.Home, TempDir: p.TempDir, User: p.User}
	if p.cgroup != nil {
		request.CgroupTree = filepath.Dir(p.cgroup.Dirs()[0])
	}
	if main, ok := p.Beside.(*instance); ok {
		request.Beside = main.sandbox
		p.translatePID(main.innerPID)
	}
	p.sandbox, err = p.driver.sandboxes.Join(request)
	return err
}

// translatePID gives a hook the id by which its sandbox knows the replica's process.
func (p *instance) translatePID(inner int) {
	const name = "BILLET_PID="
	i := slices.IndexFunc(p.Env, func(variable string) bool { return strings.HasPrefix(variable, name) })
	if i >= 0 && inner != 0 {
		p.Env = slices.Clone(p.Env)
		p.Env[i] = name + strconv.Itoa(inner)
	}
}

// noteInnerPID follows the start of a replica's main process.
func (p *instance) noteInnerPID() {
	if p.sandbox != nil && !p.Task && p.Beside == nil {
		p.innerPID = sandbox.InnerPID(p.pid)
	}
}

// lookAndStart calls look, as the method of that name does, and then start, which forks into the attempt's sandbox.
func (p *instance) lookAndStart(look, start func() error) error {
	if p.sandbox == nil {
		if err := p.look(look); err != nil {
			return err
		}
		return start()
	}
	err := p.sandbox.Run(p.Dir, look, start)
	if unusable, ok := errors.AsType[*sandbox.DirError](err); ok && p.Workdir != "" {
		reason := fmt.Sprintf("its workdir %s cannot be entered from its sandbox (%v)", p.Workdir, unusable.Err)
		return &driver.CommandError{Code: exitWorkdir, Reason: reason}
	}
	return err
}

// checkSandbox fails an attempt whose sandbox has died, since its main process may have exited before the others were killed.
func (p *instance) checkSandbox() {
	if p.sandbox != nil && !p.sandbox.Alive() {
		p.result.Incomplete = true
		p.result.Background = driver.JoinReasons(p.result.Background, noteSandboxDied)
	}
}

func (p *instance) leaveSandbox() {
	if p.sandbox != nil {
		// An overlay must be gone from every namespace before its upper layer is moved.
		p.sandbox.Leave(p.Task && len(p.Inputs) > 0)
	}
}
