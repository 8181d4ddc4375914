package supervisor

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/tests/need"
)

// brief returns a task whose background processes count as idle after a second.
func brief(key, text string) Spec {
	spec := script(key, text)
	spec.KillGrace = time.Second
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

// monitor never ends, and outlast runs for long enough to make it a sidecar.
const (
	monitor = "(while :; do seq 20 >> log; sleep 0.3; done) & "
	outlast = "sleep 1.5"
)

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
			"heavy":   "while :; do seq 50000; sleep 0.05; done & " + outlast,
			"trickle": "for i in $(seq 100); do echo $i; sleep 0.3; done > result &",
			"sorted":  "for i in $(seq 100); do echo $i; sleep 0.3; done | sort > result &",
			"mixed":   monitor + outlast + "; for i in $(seq 100); do echo $i; sleep 0.3; done > result &",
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
	f.start(script("a", "{ "+afterMain+"echo $$ > alone; while :; do echo more; sleep 0.05; done; } &"))
	pidIn(t, f.dir.Work("a"), "alone")
	f.Stop("a")
	f.wantEnd("a", Stopped, 0, "stopped")
}

func TestLightActivityOfBackgroundProcessesLeavesTheExitCode(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(brief("monitor", monitor+outlast))
	f.start(brief("unread", "echo cfg | sleep 600 & echo ok"))
	f.wantEnd("monitor", Exited, 0, "left behind")
	f.wantEnd("unread", Exited, 0, "idle processes")
}

func TestTimeoutDuringTheWaitForBackgroundProcessesIsNoSuccess(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	for key, text := range map[string]string{"computing": "(while :; do :; done) &", "sleeping": "(sleep 5; echo result) &"} {
		spec := script(key, text)
		spec.Timeout = time.Second
		f.start(spec)
	}
	f.wantEnd("computing", TimedOut, 0, "timed out")
	f.wantEnd("sleeping", TimedOut, 0, "timed out")
}

func TestASidecarThatIsCutShortGivesNoSuccess(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	const work = "{ " + afterMain + "echo $$ > alone; for i in $(seq 100); do echo $i; sleep 0.3; done > result; } & " + outlast
	timed := script("timed", work)
	timed.Timeout = 4 * time.Second
	f.start(timed)
	f.start(script("stopped", work))
	pidIn(t, f.dir.Work("stopped"), "alone")
	f.Stop("stopped")
	f.wantEnd("stopped", Stopped, 0, "stopped")
	f.wantEnd("timed", TimedOut, 0, "timed out")
}

func TestStopDuringTheWaitForIdleBackgroundProcessesKeepsTheResult(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	// The shell opens the pipe itself, and so does nothing more once it has written the file.
	spec := script("a", "mkfifo never; { "+afterMain+"echo $$ > alone; read x < never; } &")
	spec.KillGrace = 4 * time.Second
	f.start(spec)
	pidIn(t, f.dir.Work("a"), "alone")
	f.Stop("a")
	f.wantEnd("a", Exited, 0, "idle processes")
}

func TestSleepingBackgroundProcessesHaveMoreToDo(t *testing.T) {
	t.Parallel()
	eachConfinement(t, func(t *testing.T, f *fixture, start func(Spec)) {
		start(brief("short", "(sleep 1.8; echo whole > result) &"))
		start(brief("sidecar", "(sleep 3.3; echo whole > result) & "+outlast))
		start(brief("long", "(sleep 600; echo whole > result) &"))
		start(brief("watchdog", "(sleep 600; kill $$) & "+outlast))
		start(brief("bare", "sleep 600 &"))
		start(brief("tail", ": > log; tail -f log & tail -f /dev/null &"))
		for _, key := range []string{"short", "sidecar"} {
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
