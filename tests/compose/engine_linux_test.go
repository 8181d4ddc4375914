package compose

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/billet-sched/billet/tests/need"
)

// patience ends a test that hangs, so it is far longer than anything takes.
const patience = 2 * time.Minute

// engine stands in for Docker. It runs a service's own command, with its environment,
// user and capabilities, and changes only paths and addresses.
type engine struct {
	t       *testing.T
	project *types.Project
	// dir holds a directory for each volume, and a root for each service with links to its volumes.
	dir, bin string
	network  *network
	running  map[string]*container
}

type container struct {
	cmd    *exec.Cmd
	output bytes.Buffer
	exited chan struct{}
}

func (c *container) ended() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}

// openDir is a temporary directory that the services' users can pass through.
func openDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "compose")
	must(t, err)
	t.Cleanup(func() { eventually(t, func() error { return os.RemoveAll(dir) }) })
	must(t, os.Chmod(dir, 0o755))
	return dir
}

// buildImages returns a directory with the programs of Billet's image and of NATS's.
func buildImages(t *testing.T) string {
	t.Helper()
	need.Root(t)
	need.Tool(t, "setpriv")
	need.Tool(t, "wget")
	// go test reuses a result unless a file that the test has looked at changes.
	for _, sources := range []string{"cmd", "internal", "pkg"} {
		must(t, filepath.WalkDir(filepath.Join(checkout, sources), func(_ string, _ os.DirEntry, err error) error { return err }))
	}
	bin := openDir(t)
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", bin, checkout+"/cmd/...", "github.com/nats-io/nats-server/v2")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", build, err, out)
	}
	return bin
}

func newEngine(t *testing.T, bin string) *engine {
	t.Helper()
	e := &engine{t: t, project: load(t, "*"), dir: openDir(t), bin: bin, network: newNetwork(t), running: map[string]*container{}}
	link := func(to, at string) {
		must(t, os.MkdirAll(filepath.Dir(at), 0o755))
		must(t, os.Symlink(to, at))
	}
	for name := range e.project.Volumes {
		must(t, os.MkdirAll(e.volume(name), 0o755))
	}
	for name, s := range e.project.Services {
		must(t, os.MkdirAll(e.path(name, "/"), 0o755))
		for _, v := range s.Volumes {
			link(e.volume(v.Source), e.path(name, v.Target))
		}
		for _, args := range instructions(t, "COPY") {
			if s.Build != nil && len(args) == 2 && filepath.IsAbs(args[1]) {
				must(t, os.MkdirAll(filepath.Dir(e.path(name, args[1])), 0o755))
				must(t, os.WriteFile(e.path(name, args[1]), []byte(read(t, checkout, args[0])), 0o644))
			}
		}
	}
	t.Cleanup(e.down)
	return e
}

func (e *engine) volume(name string) string { return filepath.Join(e.dir, "volumes", name) }

// path is where a path in a service's container is here.
func (e *engine) path(service, path string) string {
	return filepath.Join(e.dir, "roots", service, path)
}

var pathWord = regexp.MustCompile(`^([\w-]+=)?(/.*)`)

func (e *engine) localise(service, word string) string {
	if m := pathWord.FindStringSubmatch(word); m != nil && m[2] != os.DevNull {
		return m[1] + e.path(service, m[2])
	}
	return e.network.localise(service, word)
}

// command is a process in a service's container.
func (e *engine) command(ctx context.Context, service string, words ...string) *exec.Cmd {
	s := e.project.Services[service]
	uid, gid, _ := strings.Cut(cmp.Or(s.User, instructions(e.t, "USER")[0][0]), ":")
	capabilities := strings.ToLower(strings.Join(append([]string{"-all"}, s.CapAdd...), ",+"))
	args := []string{
		"--reuid", uid, "--regid", gid, "--clear-groups", "--no-new-privs",
		"--bounding-set", capabilities, "--inh-caps", "-all", "--pdeathsig", "KILL", "--",
	}
	for _, word := range words {
		args = append(args, e.localise(service, word))
	}
	cmd := exec.CommandContext(ctx, "setpriv", args...)
	cmd.Dir, cmd.Env = e.path(service, s.WorkingDir), []string{"PATH=" + e.bin + ":/usr/bin:/bin"}
	for name, value := range s.Environment {
		cmd.Env = append(cmd.Env, e.localise(service, name+"="+*value))
	}
	return cmd
}

// try is "docker compose run". It returns standard output and error together.
func (e *engine) try(service string, command ...string) (string, error) {
	s := e.project.Services[service]
	if len(command) == 0 {
		command = s.Command
	}
	ctx, cancel := context.WithTimeout(e.t.Context(), patience)
	defer cancel()
	out, err := e.command(ctx, service, slices.Concat(s.Entrypoint, command)...).CombinedOutput()
	return string(out), err
}

func (e *engine) run(service string, command ...string) string {
	e.t.Helper()
	out, err := e.try(service, command...)
	if err != nil {
		e.t.Fatalf("%s %q: %v\n%s", service, command, err, out)
	}
	return out
}

func (e *engine) start(service string) {
	s := e.project.Services[service]
	// The test's context ends before its cleanup, which stops the services in order.
	c := &container{cmd: e.command(context.Background(), service, slices.Concat(s.Entrypoint, s.Command)...), exited: make(chan struct{})}
	c.cmd.Stdout, c.cmd.Stderr = &c.output, &c.output
	must(e.t, c.cmd.Start())
	e.running[service] = c
	go func() {
		_ = c.cmd.Wait() // The result is in ProcessState.
		close(c.exited)
	}()
}

func (e *engine) healthy(service string) bool {
	test := e.project.Services[service].HealthCheck.Test
	return test[0] == "CMD" && e.command(e.t.Context(), service, test[1:]...).Run() == nil
}

// up is "docker compose up --wait" for all but Jaeger, which the test stands in for.
func (e *engine) up() {
	e.t.Helper()
	waiting := slices.DeleteFunc(load(e.t).ServiceNames(), func(name string) bool { return name == "jaeger" })
	blocked := func(name string) bool {
		return slices.ContainsFunc(waiting, func(other string) bool { return e.project.Services[name].DependsOn[other].Required })
	}
	ready := func(name string) bool {
		switch c := e.running[name]; {
		case blocked(name):
			return false
		case e.project.Services[name].HealthCheck == nil:
			e.run(name)
			return true
		case c == nil:
			e.start(name)
		case c.ended():
			e.t.Fatalf("%s has ended with %s", name, c.cmd.ProcessState)
		}
		return e.healthy(name)
	}
	eventually(e.t, func() error {
		if waiting = slices.DeleteFunc(slices.Clone(waiting), ready); len(waiting) > 0 {
			return fmt.Errorf("%q are not healthy", waiting)
		}
		return nil
	})
}

func (e *engine) stop(service string, signal syscall.Signal) {
	c := e.running[service]
	delete(e.running, service)
	if err := c.cmd.Process.Signal(signal); errors.Is(err, os.ErrProcessDone) {
		e.t.Errorf("%s has ended by itself", service)
	}
	select {
	case <-c.exited:
	case <-time.After(patience):
		e.t.Errorf("%s outlives the signal %q", service, signal)
		_ = c.cmd.Process.Kill() // It may have ended just now.
		<-c.exited
	}
	if signal == syscall.SIGTERM && !c.cmd.ProcessState.Success() {
		e.t.Errorf("%s was asked to stop, and ended with %s", service, c.cmd.ProcessState)
	}
	if e.t.Failed() {
		e.t.Logf("the output of %s:\n%s", service, &c.output)
	}
}

// down stops the services before those that they depend on, and keeps the volumes.
func (e *engine) down() {
	for _, kind := range []string{"agent", "worker", "nats"} {
		for name := range e.running {
			if role(name) == kind {
				e.stop(name, syscall.SIGTERM)
			}
		}
	}
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("still, after %s: %v", patience, err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}
