package proc

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestSleepThatWasSuspendedStillHasItsTimer(t *testing.T) {
	sleep := exec.Command("sleep", "600")
	if err := sleep.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		_ = sleep.Process.Kill()
		_ = sleep.Wait()
	}()
	await := func(what string, holds func() bool) {
		for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("gave up waiting until %s", what)
			}
		}
	}
	inState := func(state string) bool {
		status, _ := os.ReadFile(Dir(sleep.Process.Pid) + "/status")
		return strings.Contains(string(status), "State:\t"+state)
	}
	hasTimer := func() bool { return inState("S") && inspectTimer(sleep.Process.Pid) != NoTimer }

	await("it sleeps", hasTimer)
	_ = sleep.Process.Signal(syscall.SIGSTOP)
	await("it is suspended", func() bool { return inState("T") })
	_ = sleep.Process.Signal(syscall.SIGCONT)
	await("it sleeps again", hasTimer)
}
