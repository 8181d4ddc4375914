package supervisor

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/tests/need"
)

// brief returns a task whose background processes count as idle after a second.
func brief(key, text string) Spec {
	spec := script(key, text)
	spec.KillGrace = time.Second
	return spec
}

// patient returns a task whose background processes count as idle after 4 s, and have 12 s to finish.
func patient(key, text string) Spec {
	spec := script(key, text)
	spec.KillGrace = 4 * time.Second
	return spec
}

// eachConfinement runs a test on a process group alone, and on a cgroup.
func eachConfinement(t *testing.T, test func(t *testing.T, f *fixture, start func(Spec))) {
	for name, limits := range map[string]*cgroup.Limits{"process group": nil, "cgroup": {}} {
		t.Run(name, func(t *testing.T) {
			if limits != nil {
				needCgroups(t)
			}
			t.Parallel()
			f := open(t, t.TempDir())
			test(t, f, func(spec Spec) {
				spec.Limits = limits
				f.start(spec)
			})
		})
	}
}

func (f *fixture) wantFile(key, name, want string) {
	f.t.Helper()
	if got, _ := os.ReadFile(filepath.Join(f.dir.Work(key), name)); string(got) != want {
		f.t.Errorf("%s wrote %q to %s, want %q", key, got, name, want)
	}
}

// afterMain is a line of script that waits for the main process to be gone.
const afterMain = "while kill -0 $$ 2>/dev/null; do sleep 0.01; done; "

// monitor never ends.
const monitor = "(while :; do seq 20 >> log; sleep 0.3; done) & "

func TestChildrenInAGroupOfTheirOwnBelongToTheTask(t *testing.T) {
	t.Parallel()
	bash := need.Tool(t, "bash")
	eachConfinement(t, func(t *testing.T, f *fixture, start func(Spec)) {
		for key, text := range map[string]string{
			"late":    "{ " + afterMain + "sleep 0.2; echo late; } &",
			"idle":    "trap '' TERM; sleep 600 & echo $! > child",
			"stopped": "sleep 600 & echo $! > child; wait",
		} {
			spec := brief(key, "")
			if key == "late" {
				spec = patient(key, "")
			}
			spec.Command = []string{bash, "-c", "set -m; " + text}
			spec.Env = slices.Concat(spec.Env, []string{"BILLET_TASK=" + key, "BILLET_ATTEMPT=1"})
			start(spec)
		}
		if s := f.wantEnd("late", Exited, 0, ""); s.Reason != "" {
			t.Errorf("the reason is %q", s.Reason)
		}
		if stdout, _, _ := f.output("late"); stdout != "late\n" {
			t.Errorf("the output is %q", stdout)
		}
		f.wantEnd("idle", Exited, 0, "idle processes")
		idle, stopped := pidIn(t, f.dir.Work("idle"), "child"), pidIn(t, f.dir.Work("stopped"), "child")
		if !alive(stopped) {
			t.Error("another task's child was stopped")
		}
		f.Stop("stopped")
		f.ended("stopped")
		eventually(t, "the children are gone", func() bool { return !alive(idle) && !alive(stopped) })
	})
}

func TestBackgroundProcessesFinishTheirWork(t *testing.T) {
	t.Parallel()
	bash := need.Tool(t, "bash")
	eachConfinement(t, func(t *testing.T, f *fixture, start func(Spec)) {
		start(argv("tee", []string{bash, "-c", "exec > >(" + afterMain + "tee log); seq 3"}, testEnv))
		start(script("filter", "seq 3 | { "+afterMain+"sort -r > result; } &"))
		start(script("failed", "{ "+afterMain+"echo why >&2; } & exit 3"))
		for _, key := range []string{"tee", "filter"} {
			if s := f.wantEnd(key, Exited, 0, ""); s.Reason != "" {
				t.Errorf("%s has the reason %q", key, s.Reason)
			}
		}
		f.wantFile("tee", "log", "1\n2\n3\n")
		f.wantFile("filter", "result", "3\n2\n1\n")
		f.wantEnd("failed", Exited, 3, "code 3")
		stdout, _, _ := f.output("tee")
		_, stderr, _ := f.output("failed")
		if stdout != "1\n2\n3\n" || stderr != "why\n" {
			t.Errorf("the output is %q and %q", stdout, stderr)
		}
	})
}

func TestIdleBackgroundProcessesAreStoppedAndTheTaskSucceeds(t *testing.T) {
	t.Parallel()
	eachConfinement(t, func(t *testing.T, f *fixture, start func(Spec)) {
		start(brief("a", "trap '' TERM; sleep 600 & echo $! > child"))
		f.wantEnd("a", Exited, 0, "idle processes")
		if alive(pidIn(t, f.dir.Work("a"), "child")) {
			t.Error("the end was reported while a child lived")
		}
	})
}

func TestBackgroundProcessesCutOffAtWorkFailTheTask(t *testing.T) {
	t.Parallel()
	eachConfinement(t, func(t *testing.T, f *fixture, start func(Spec)) {
		tasks := map[string]string{
			"heavy":   "while :; do seq 50000; sleep 0.05; done &",
			"trickle": "for i in $(seq 100); do echo $i; sleep 0.3; done > result &",
			"sorted":  "for i in $(seq 100); do echo $i; sleep 0.3; done | sort > result &",
			"beside":  "(for i in $(seq 100); do echo $i; sleep 0.5; done) & sleep 1",
			"both":    monitor + "(for i in $(seq 100); do echo $i; sleep 0.5; done) & sleep 1",
			"mixed":   monitor + "for i in $(seq 100); do echo $i; sleep 0.3; done > result &",
		}
		for key, text := range tasks {
			start(brief(key, text))
		}
		for key := range tasks {
			f.wantEnd(key, Exited, exitIncomplete, "still at work")
		}
		f.wantFile("sorted", "result", "")
	})
}

func TestStopDuringTheWaitForBackgroundProcessesIsNoSuccess(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	for key, text := range map[string]string{
		"endless": "while :; do echo more; sleep 0.05; done",
		"finite":  "for i in $(seq 1000); do echo $i; sleep 0.3; done > result",
	} {
		f.start(script(key, "{ "+afterMain+"echo $$ > alone; "+text+"; } &"))
		pidIn(t, f.dir.Work(key), "alone")
		f.Stop(key)
		f.wantEnd(key, Stopped, 0, "stopped")
	}
}

func TestLightActivityOfBackgroundProcessesLeavesTheExitCode(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(brief("monitor", monitor))
	f.start(brief("unread", "echo cfg | sleep 600 & echo ok"))
	f.wantEnd("monitor", Exited, 0, "left behind")
	f.wantEnd("unread", Exited, 0, "idle processes")
}

func TestTimeoutDuringTheWaitForBackgroundProcessesIsNoSuccess(t *testing.T) {
	t.Parallel()
	for name, text := range map[string]string{
		"computing": "(while :; do :; done) &",
		"sleeping":  "(sleep 600; echo result) &",
		"sidecar":   monitor,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := open(t, t.TempDir())
			// The timeout doubles until it comes after the main process's exit.
			for timeout := time.Second; ; timeout *= 2 {
				spec := script(timeout.String(), text)
				spec.Timeout = timeout
				f.start(spec)
				if s := f.ended(spec.Key); s.ExitCode == nil || *s.ExitCode != 128+int(syscall.SIGTERM) {
					f.wantEnd(spec.Key, TimedOut, 0, "timed out")
					return
				}
			}
		})
	}
}

func TestStopDuringTheWaitForIdleBackgroundProcessesKeepsTheResult(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(patient("a", "sleep 600 & echo $! > child; "+untilReleased))
	main, child := f.started("a").PID, pidIn(t, f.dir.Work("a"), "child")
	eventually(t, "the child sleeps", func() bool {
		p := proc.Sample(child)
		return p.Name == "sleep" && !p.Runnable && !p.InDiskWait
	})
	f.release("a")
	eventually(t, "the main process is reaped", func() bool { return syscall.Kill(main, 0) != nil })
	f.Stop("a")
	f.wantEnd("a", Exited, 0, "idle processes")
}

func TestSleepingBackgroundProcessesHaveMoreToDo(t *testing.T) {
	t.Parallel()
	eachConfinement(t, func(t *testing.T, f *fixture, start func(Spec)) {
		start(patient("short", "(sleep 5; echo whole > result) &"))
		start(patient("beside", "(sleep 6; echo whole > result) & sleep 1"))
		start(brief("long", "(sleep 600; echo whole > result) &"))
		start(brief("watchdog", "(sleep 600; kill $$) &"))
		start(brief("bare", "sleep 600 &"))
		start(brief("tail", ": > log; tail -f log & tail -f /dev/null &"))
		for _, key := range []string{"short", "beside"} {
			f.wantEnd(key, Exited, 0, "")
			f.wantFile(key, "result", "whole\n")
		}
		f.wantEnd("long", Exited, exitIncomplete, "sleep) were still at work")
		f.wantFile("long", "result", "")
		f.wantEnd("watchdog", Exited, 0, "idle processes that the command left behind: ")
		f.wantEnd("bare", Exited, 0, "idle processes that the command left behind: sleep")
		f.wantEnd("tail", Exited, 0, "idle processes that the command left behind: tail")
	})
}
