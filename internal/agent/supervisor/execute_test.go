package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
)

func TestEnds(t *testing.T) {
	bin := t.TempDir()
	for name, file := range map[string]struct {
		text string
		mode os.FileMode
	}{
		"tool":     {"#!/bin/sh\nexit 7\n", 0o755},
		"plain":    {"#!/bin/sh\n", 0o644},
		"headless": {"echo hello\n", 0o755},
		"orphan":   {"#!/no/such/shell\n", 0o755},
	} {
		if err := os.WriteFile(filepath.Join(bin, name), []byte(file.text), file.mode); err != nil {
			t.Fatal(err)
		}
	}
	f := open(t, t.TempDir())
	for i, c := range []struct {
		command []string
		code    int
		reason  string
	}{
		{[]string{"/bin/sh", "-c", "exit 0"}, 0, ""},
		{[]string{"/bin/sh", "-c", "kill -USR1 $$"}, 128 + int(syscall.SIGUSR1), "killed by SIGUSR1"},
		{[]string{"tool"}, 7, "exited with code 7"},
		{[]string{"sh"}, 127, `"sh" not found in its PATH`},
		{[]string{"echo hello"}, 127, "use sh -c"},
		{[]string{"./tool"}, 127, "relative path"},
		{[]string{""}, 127, "not found"},
		{[]string{"orphan"}, 127, "interpreter"},
		{[]string{"plain"}, 126, "permission denied"},
		{[]string{"headless"}, 126, "#! line"},
		{[]string{bin}, 126, "directory"},
		{[]string{"tool", "a\x00b"}, 126, "invalid argument"},
	} {
		key := fmt.Sprint("case-", i)
		f.start(argv(key, c.command, []string{"PATH=/no/such/dir:" + bin}))
		f.wantEnd(key, Exited, c.code, c.reason)
	}
}

func TestBadSpecsAreRefused(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	for _, spec := range []Spec{{Key: "a"}, script("", "true"), script("..", "true"), script("a/b", "true"), script(strings.Repeat("k", 256), "true")} {
		if f.Start(spec) == nil {
			t.Errorf("Start accepted %+v", spec)
		}
	}
}

func TestSurroundings(t *testing.T) {
	t.Setenv("NATS_PASSWORD", "secret")
	f := open(t, t.TempDir())

	f.start(argv("env", []string{"/usr/bin/env"}, []string{"A=1", "B=two words"}))
	if got, _, _ := f.output("env"); got != "A=1\nB=two words\n" {
		t.Errorf("environment = %q", got)
	}

	f.start(script("files", "cat; pwd -P; for fd in 3 4 5 6 7 8 9; do (: <&$fd) 2>/dev/null && echo open $fd; done"))
	got, _, _ := f.output("files")
	if want, _ := filepath.EvalSymlinks(f.dir.Work("files")); got != want+"\n" {
		t.Errorf("got %q, want only the directory %q", got, want)
	}

	f.start(script("group", untilReleased))
	pid := f.started("group").PID
	if p, _ := proc.Inspect(pid); p.Group != pid || p.Session != f.SupervisorPID() {
		t.Errorf("process %+v should lead a group in session %d", p, f.SupervisorPID())
	}
}

func TestHostFaultHasNoExitCode(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	must(t, os.Remove(f.path("tasks")))
	must(t, os.WriteFile(f.path("tasks"), nil, 0o600))
	f.start(script("a", "true"))
	f.wantEnd("a", HostFault, -1, "could not start")
}

func TestRemovedDirectoriesAreMadeAgain(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	for i, dir := range []string{f.path("tasks"), f.dir.Records()} {
		must(t, os.RemoveAll(dir))
		f.start(script(fmt.Sprint(i), "true"))
		f.wantEnd(fmt.Sprint(i), Exited, 0, "")
	}
}

func TestStopOutranksACleanExit(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(script("a", "trap 'exit 0' TERM; echo $$ > ready; "+untilReleased))
	pidIn(t, f.dir.Work("a"), "ready")
	f.Stop("a")
	f.wantEnd("a", Stopped, 0, "stopped")
}

func TestRunTimeIsTheProcessesOwnAndOutlastsTheSupervisor(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	f := open(t, dir)
	began := time.Now()
	f.start(script("a", untilReleased+"sleep 0.2"))
	f.started("a")
	supervisor := f.SupervisorPID()
	f.close()
	f.release("a")
	eventually(t, "the idle supervisor exits", func() bool { return !alive(supervisor) })
	most := time.Since(began)
	if got := open(t, dir).ended("a").RunTime; got < 200*time.Millisecond || got > most {
		t.Errorf("the run time is %s, want 200ms to %s", got, most)
	}
}

func TestTimeoutOutranksACleanExit(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	spec := script("a", "trap 'exit 0' TERM; "+untilReleased)
	spec.Timeout = 100 * time.Millisecond
	f.start(spec)
	if s := f.ended("a"); s.Outcome != TimedOut || s.Reason != "timed out after 100ms" {
		t.Errorf("ended as %+v", s)
	}
}

func TestStopKillsWhatIgnoresTerm(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	spec := script("a", "trap '' TERM; sleep 600 & echo $! > child; wait")
	spec.KillGrace = 20 * time.Millisecond
	f.start(spec)
	child := pidIn(t, f.dir.Work("a"), "child")
	f.Stop("a")
	f.wantEnd("a", Stopped, 137, "stopped")
	if alive(child) {
		t.Error("the end was reported while a child lived")
	}
}

func TestChildKeepsItsGraceWhenTheShellDies(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	spec := script("a", `sh -c 'trap "`+untilReleased+`echo saved; exit" TERM; echo $$ > child; `+untilReleased+`'; true`)
	wantChildToKeepItsGrace(t, f, spec)
	f.wantEnd("a", Stopped, 143, "stopped")
}

// wantChildToKeepItsGrace stops a shell whose child has written its pid to the file "child". After
// SIGTERM that child must wait to be released, and then print "saved".
func wantChildToKeepItsGrace(t *testing.T, f *fixture, spec Spec) {
	t.Helper()
	spec.KillGrace = time.Hour
	f.start(spec)
	shell := f.started(spec.Key).PID
	pidIn(t, f.dir.Work(spec.Key), "child")
	f.Stop(spec.Key)
	eventually(t, "the shell is gone", func() bool { return !alive(shell) })
	f.release(spec.Key)
	if got, _, _ := f.output(spec.Key); got != "saved\n" {
		t.Errorf("stdout = %q", got)
	}
}

func TestDetachedChildDoesNotHoldUpTheEnd(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(brief("a", fmt.Sprintf("'%s' helper detach & %s echo last words", self(t), untilReleased)))
	child := pidIn(t, f.dir.Work("a"), "detached")
	defer func() {
		_ = syscall.Kill(child, syscall.SIGKILL)
		eventually(t, "the child is gone", func() bool { return !alive(child) })
	}()
	f.release("a")
	if got, _, _ := f.output("a"); got != "last words\n" {
		t.Errorf("stdout = %q", got)
	}
	if !alive(child) {
		t.Error("the child should still hold the pipes")
	}
}

// BenchmarkStart runs true with 32 attempts in flight, from Start to Forget.
func BenchmarkStart(b *testing.B) {
	b.Run("no cgroups", func(b *testing.B) { benchmarkStart(b, nil) })
	b.Run("cpu", func(b *testing.B) { benchmarkStart(b, &cgroup.Limits{MilliCPU: 1000}) })
	b.Run("cpu and memory", func(b *testing.B) { benchmarkStart(b, &cgroup.Limits{MilliCPU: 500, Memory: 1 << 30}) })
}

func benchmarkStart(b *testing.B, limits *cgroup.Limits) {
	if limits != nil {
		needCgroups(b)
	}
	f := open(b, b.TempDir())
	b.ResetTimer()
	for started, ended := 0, 0; ended < b.N; {
		for ; started < min(b.N, ended+32); started++ {
			spec := argv(fmt.Sprint(started), []string{"true"}, []string{"PATH=/usr/bin:/bin"})
			spec.Limits = limits
			if err := f.Start(spec); err != nil {
				b.Fatal(err)
			}
		}
		<-f.Ready()
		for _, s := range f.Updates() {
			if !s.Over() {
				continue
			}
			if s.Reason != "" {
				b.Fatal(s.Reason)
			}
			f.Forget(s.Key)
			ended++
		}
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "starts/s")
}
