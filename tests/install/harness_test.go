//go:build !race

package install

import (
	"bytes"
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
	"github.com/billet-sched/billet/tests/need"
)

const (
	version = "v0.99.0-rc.1"
	// commandTimeout is long, since a command may be a build.
	commandTimeout = 5 * time.Minute
)

// checkout returns the absolute path of the repository's root.
func checkout(t *testing.T) string {
	expect.NoError(t, need.Sources())
	root, err := filepath.Abs(harness.Checkout)
	expect.NoError(t, err)
	return root
}

// shell runs commands in a directory outside the checkout.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func newShell(t *testing.T) shell {
	// Unlike the test's own temporary directory, this is one that a task's user can pass through.
	dir, err := os.MkdirTemp("", "billet-install")
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, os.RemoveAll(dir)) })
	expect.NoError(t, os.Chmod(dir, 0o755))
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "NATS_") || strings.HasPrefix(entry, "BILLET_") || strings.HasPrefix(entry, "GIT_")
	})
	return shell{t, dir, env}
}

func (s shell) in(t *testing.T) shell { return shell{t, s.dir, s.env} }

func (s shell) with(env ...string) shell { return shell{s.t, s.dir, slices.Concat(s.env, env)} }

func (s shell) path(name string) string { return filepath.Join(s.dir, name) }

func (s shell) command(ctx context.Context, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir = s.dir
	cmd.Env = s.env
	return cmd
}

// run returns the standard output of a command that must succeed.
func (s shell) run(args ...string) string {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), commandTimeout)
	defer cancel()
	cmd := s.command(ctx, args)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("%q: %v\n%s%s", args, err, out, &stderr)
	}
	return string(out)
}

// refuses expects a command to exit with a code, and to say why.
func (s shell) refuses(code int, why string, args ...string) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), expect.Timeout)
	defer cancel()
	cmd := s.command(ctx, args)
	if out, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != code || !bytes.Contains(out, []byte(why)) {
		s.t.Errorf("%q should exit %d and say %q, but: %v\n%s", args, code, why, err, out)
	}
}

// serve starts a daemon and waits for it as systemd does for Type=notify. It is stopped by
// SIGTERM to its main process, when stop is called or the test ends, and must then exit 0.
func (s shell) serve(args ...string) (stop func()) {
	s.t.Helper()
	socket, err := net.ListenPacket("unixgram", s.path("notify"))
	expect.NoError(s.t, err)
	defer os.Remove(s.path("notify"))
	defer socket.Close()
	cmd := s.with("NOTIFY_SOCKET="+s.path("notify")).command(context.Background(), args)
	var log bytes.Buffer
	cmd.Stderr = &log
	expect.NoError(s.t, cmd.Start())
	stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		defer time.AfterFunc(expect.Timeout, func() { _ = cmd.Process.Kill() }).Stop()
		if err := cmd.Wait(); err != nil || s.t.Failed() {
			s.t.Errorf("%q ended with %v, and logged:\n%s", args, err, &log)
		}
	})
	s.t.Cleanup(stop)
	expect.NoError(s.t, socket.SetReadDeadline(time.Now().Add(expect.Timeout)))
	message := make([]byte, 64)
	if n, _, err := socket.ReadFrom(message); err != nil || string(message[:n]) != "READY=1" {
		s.t.Fatalf("%q did not say that it had started: %q, %v", args, message[:n], err)
	}
	return stop
}

// checkPrograms runs the main job, and asks each program in bin for its version.
func (s shell) checkPrograms(bin, tour string) {
	s.t.Helper()
	for _, program := range []string{"billet", "scheduler", "runtime-agent"} {
		contains(s.t, s.run(filepath.Join(bin, program), "--version"), program+" version "+version+"\n")
	}
	s.run("cp", tour, "tour.yaml")
	contains(s.t, s.run(filepath.Join(bin, "billet"), "dev", "tour.yaml"), "measuring, with the host to myself", "all done")
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}
