package supervisor

import (
	"context"
	"flag"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/output"
	"github.com/billet-sched/billet/internal/protocol"
)

// testTimeout only bounds how long a failing test hangs.
const testTimeout = time.Minute

var testEnv = []string{"PATH=" + os.Getenv("PATH")}

func TestMain(m *testing.M) {
	Main()
	if len(os.Args) > 2 && os.Args[1] == "helper" {
		helper(os.Args[2], os.Args[3:])
	}
	// The tests mostly wait, so many can run on few cores. A -parallel flag still wins.
	_ = flag.Set("test.parallel", "16")
	os.Exit(m.Run())
}

// helper plays the programs that a portable shell script cannot.
func helper(role string, args []string) {
	switch role {
	case "detach":
		if _, err := syscall.Setsid(); err != nil {
			panic(err)
		}
		_ = os.WriteFile("detached", []byte(strconv.Itoa(os.Getpid())+"\n"), 0o600)
	case "daemon":
		if _, err := syscall.Setsid(); err != nil {
			panic(err)
		}
		panic(syscall.Exec("/bin/sh", []string{"sh", "-c", args[0]}, os.Environ()))
	case "server":
		listener, err := net.Listen(args[0], args[1])
		if err != nil {
			panic(err)
		}
		defer listener.Close()
		child := exec.Command("sh", "-c", ": > listening; "+args[2])
		child.Stdout = os.Stdout
		_ = child.Run()
	case "agent":
		r, _, err := Open(args[0], sandbox.Policy{})
		if err != nil {
			panic(err)
		}
		_ = r.Start(script("a", args[1]))
	}
	time.Sleep(testTimeout)
	os.Exit(1)
}

// untilReleased is a line of script that waits for fixture.release.
const untilReleased = "until [ -e released ]; do sleep 0.01; done; "

func script(key, text string) Spec { return argv(key, []string{"sh", "-c", text}, testEnv) }

func argv(key string, words, env []string) Spec {
	return Spec{Key: key, Spec: driver.Spec{ExecSpec: protocol.ExecSpec{Command: words}, Env: env}}
}

// exitNotExecutable is the shell's code for a command that it cannot run.
const exitNotExecutable = 126

// path names a file in the data directory.
func (f *fixture) path(parts ...string) string {
	return filepath.Join(string(f.dir), filepath.Join(parts...))
}

// fixture is a Client with the latest status of each attempt.
type fixture struct {
	*Client
	t      testing.TB
	latest map[string]Status
}

// open attaches to dir. When the test ends, so does all that still runs there.
func open(t testing.TB, dir string) *fixture {
	t.Helper()
	r, known, err := Open(dir, sandbox.Policy{})
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{Client: r, t: t, latest: map[string]Status{}}
	for _, status := range known {
		f.latest[status.Key] = status
	}
	t.Cleanup(func() {
		select {
		case <-r.Done():
			return
		default:
		}
		for key := range f.latest {
			r.Stop(key)
			f.ended(key)
		}
		f.close()
	})
	return f
}

func (f *fixture) close() {
	f.t.Helper()
	if err := f.Close(); err != nil {
		f.t.Error(err)
	}
}

func (f *fixture) start(spec Spec) {
	f.t.Helper()
	f.latest[spec.Key] = Status{}
	if err := f.Start(spec); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) await(key string, reached func(Status) bool) Status {
	f.t.Helper()
	for timeout := time.After(testTimeout); !reached(f.latest[key]); {
		select {
		case <-f.Ready():
			for _, status := range f.Updates() {
				f.latest[status.Key] = status
			}
		case <-timeout:
			f.t.Fatalf("%s is stuck at %+v", key, f.latest[key])
		}
	}
	return f.latest[key]
}

func (f *fixture) started(key string) Status {
	f.t.Helper()
	return f.await(key, func(s Status) bool { return s.PID != 0 })
}

func (f *fixture) ended(key string) Status {
	f.t.Helper()
	return f.await(key, Status.Over)
}

// wantEnd takes -1 for no exit code, and a part of the reason.
func (f *fixture) wantEnd(key string, outcome Outcome, code int, reason string) Status {
	f.t.Helper()
	s, got := f.ended(key), -1
	if s.ExitCode != nil {
		got = *s.ExitCode
	}
	if s.Outcome != outcome || got != code || !strings.Contains(s.Reason, reason) {
		f.t.Errorf("%s ended %s, code %d, %q; want %s, code %d, %q", key, s.Outcome, got, s.Reason, outcome, code, reason)
	}
	return s
}

func (f *fixture) release(key string) {
	f.t.Helper()
	if err := os.WriteFile(filepath.Join(f.dir.Work(key), "released"), nil, 0o600); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) read(key string, from output.Offsets) output.Page {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	defer cancel()
	out, err := f.Read(ctx, key, from, 32<<10)
	if err != nil || ctx.Err() != nil {
		f.t.Fatalf("read %s: %v, %v", key, err, ctx.Err())
	}
	return out
}

// output follows an attempt from its first byte to its end.
func (f *fixture) output(key string) (stdout, stderr string, dropped int64) {
	f.t.Helper()
	for out := (output.Page{}); !out.Done; {
		out = f.read(key, out.Next())
		stdout += string(out.Stdout.Data)
		stderr += string(out.Stderr.Data)
		dropped += out.Stdout.Dropped + out.Stderr.Dropped
	}
	return stdout, stderr, dropped
}

// pidIn waits for the attempt to write a process id to a file.
func pidIn(t testing.TB, dir, name string) (pid int) {
	t.Helper()
	eventually(t, name+" is written", func() bool {
		data, _ := os.ReadFile(filepath.Join(dir, name))
		digits, whole := strings.CutSuffix(string(data), "\n")
		pid, _ = strconv.Atoi(digits)
		return whole
	})
	return pid
}

func alive(pid int) bool {
	p, ok := proc.Inspect(pid)
	return ok && p.Alive()
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func self(t testing.TB) string {
	path, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func awaitGone(t *testing.T, paths ...string) {
	t.Helper()
	for _, path := range paths {
		eventually(t, path+" is removed", func() bool { return !exists(path) })
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func sizeOf(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				bytes += info.Size()
			}
		}
		return nil
	})
	return bytes
}
