package tests

import (
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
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
	c := startCluster(t, setup{agentFlags: []string{"--kill-grace", "2s"}})
	task := on("h1", as(api.Exclusive, "", c.stubborn("stubborn")))
	task.Retries = 3
	process := c.run(task)
	c.submit(on("h1", c.script("next", `! kill -0 `+strconv.Itoa(process.pid))))

	c.cancel("stubborn")

	checkExitCode(t, c.await("stubborn", api.Cancelled), 128+int(syscall.SIGKILL))
	if process.alive() {
		t.Error("the task is called cancelled while its process lives")
	}
	// The next task fails if it is given the host while the first still has it.
	c.await("next", api.Succeeded)
	marks := c.marks()
	for word, want := range map[string]int{"start": 1, "term": 1, "end": 0} {
		if got := len(marks.where(word, "stubborn")); got != want {
			t.Errorf("the task left %d marks %q, want %d", got, word, want)
		}
	}
}

func TestTimeoutEndsEachAttempt(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{})
	task := c.held("slow")
	task.Timeout, task.Retries = api.Duration(300*time.Millisecond), 1
	c.submit(task)

	status := c.await("slow", api.Failed)
	checkExitCode(t, status, 128+int(syscall.SIGTERM))
	if status.Attempt != 2 || !strings.Contains(status.Reason, "timed out after 300ms") {
		t.Errorf("the task ended in attempt %d as: %s", status.Attempt, status.Reason)
	}
	for _, m := range c.marks() {
		if m.word != "start" || m.alive() {
			t.Errorf("an attempt was not cut short: %+v", m)
		}
	}
}
