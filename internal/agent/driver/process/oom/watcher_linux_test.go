package oom

import (
	"os/exec"
	"syscall"
	"testing"
)

// ended returns a large process of an attempt that a signal has ended. Without a handle, it is as on an old kernel.
func ended(t *testing.T, signal syscall.Signal, size int64, withHandle bool) (int, *watchedProcess) {
	child := exec.Command("sleep", "600")
	must(t, child.Start())
	p := &watchedProcess{owner: &watchedAttempt{}, size: size}
	if withHandle {
		p.handle = openHandle(child.Process.Pid)
		t.Cleanup(p.handle.close)
	}
	must(t, child.Process.Signal(signal))
	_ = child.Wait()
	return child.Process.Pid, p
}

func TestLargerProcessThatEndsBesideTheVictimIsNotBlamed(t *testing.T) {
	for _, withHandles := range []bool{false, true} {
		victimPID, victim := ended(t, syscall.SIGKILL, 1<<28, withHandles)
		otherPID, other := ended(t, syscall.SIGTERM, 1<<30, withHandles)
		exact := endStateOf(otherPID, other.handle) != vanished
		w := Watcher{processes: map[int]*watchedProcess{victimPID: victim, otherPID: other}}
		if !w.blameKilled() && !w.blameVanished() {
			t.Error("no process was found")
		}
		if other.owner.victim || victim.owner.victim != exact || victim.owner.suspect == exact {
			t.Errorf("with exit statuses %v, the victim is %+v and the other %+v", exact, victim.owner, other.owner)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
