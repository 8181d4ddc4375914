package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/harness"
)

func checkExitCode(t *testing.T, status api.TaskStatus, want int) {
	t.Helper()
	if status.ExitCode == nil {
		t.Errorf("task %s has no exit code, want %d", status.ID, want)
	} else if *status.ExitCode != want {
		t.Errorf("task %s has exit code %d, want %d", status.ID, *status.ExitCode, want)
	}
}

func TestCancelKillsTaskThatIgnoresTERM(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{AgentFlags: []string{"--kill-grace", "2s"}})
	task := harness.OnHost("h1", withExclusivity(api.Exclusive, "", c.StubbornTask("stubborn")))
	task.Retries = 3
	process := c.StartTask(task)
	c.Submit(harness.OnHost("h1", c.ScriptTask("next", harness.HasEnded(process))))

	c.Cancel("stubborn")

	checkExitCode(t, c.AwaitState("stubborn", api.Cancelled), 128+int(syscall.SIGKILL))
	if process.Alive() {
		t.Error("the task is called cancelled while its process lives")
	}
	// The next task fails if it is given the host while the first still has it.
	c.AwaitState("next", api.Succeeded)
	marks := c.Marks()
	for word, want := range map[string]int{"start": 1, "term": 1, "end": 0} {
		if got := len(marks.Where(word, "stubborn")); got != want {
			t.Errorf("the task left %d marks %q, want %d", got, word, want)
		}
	}
}

func TestTimeoutEndsEachAttempt(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{})
	task := c.HeldTask("slow")
	task.Timeout = api.Duration(300 * time.Millisecond)
	task.Retries = 1
	c.Submit(task)

	status := c.AwaitState("slow", api.Failed)
	checkExitCode(t, status, 128+int(syscall.SIGTERM))
	if status.Attempt != 2 || !strings.Contains(status.Reason, "timed out after 300ms") {
		t.Errorf("the task ended in attempt %d as: %s", status.Attempt, status.Reason)
	}
	for _, m := range c.Marks() {
		if m.Word != "start" || m.Alive() {
			t.Errorf("an attempt was not cut short: %+v", m)
		}
	}
}
