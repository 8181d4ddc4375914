package supervisor

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/internal/agent/machine"
	"github.com/billet-sched/billet/internal/agent/workdir"
)

func TestAttemptOutlivesAKilledAgent(t *testing.T) {
	t.Parallel()
	// The directory is also too long for a socket's address.
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 40))
	agent := exec.Command(self(t), "helper", "agent", dir, "echo before; echo $$ > pid; "+untilReleased+"echo after; exit 3")
	if err := agent.Start(); err != nil {
		t.Fatal(err)
	}
	pid := pidIn(t, workdir.Layout(dir).Work("a"), "pid")
	_ = agent.Process.Kill()
	_ = agent.Wait()

	f := open(t, dir)
	if s := f.started("a"); s.PID != pid || s.Over() {
		t.Fatalf("adopted %+v, want process %d running", s, pid)
	}
	f.release("a")
	f.wantEnd("a", Exited, 3, "code 3")
	if got, _, _ := f.output("a"); got != "before\nafter\n" {
		t.Errorf("stdout = %q", got)
	}
}

func TestResultWaitsOnDiskForTheNextAgent(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	f := open(t, dir)
	f.start(script("a", untilReleased+"exit 4"))
	f.started("a")
	supervisor := f.SupervisorPID()
	f.close()
	f.release("a")
	eventually(t, "the idle supervisor exits", func() bool { return !alive(supervisor) })

	f = open(t, dir)
	if !f.latest["a"].Over() {
		t.Fatalf("Open returned %+v", f.latest)
	}
	f.wantEnd("a", Exited, 4, "code 4")
	f.Forget("a")
	f.close()
	f = open(t, dir)
	if len(f.latest) != 0 {
		t.Errorf("Open returned the forgotten %+v", f.latest)
	}
}

func TestKeyRunsOnce(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	spec := script("a", "echo ran >> runs; exit 5")
	f := open(t, dir)
	f.start(spec)
	f.start(spec)
	f.wantEnd("a", Exited, 5, "")
	f.start(spec)
	f.wantEnd("a", Exited, 5, "")
	f.Forget("a")
	f.close()

	f = open(t, dir)
	f.start(spec)
	f.wantEnd("a", Exited, 5, "")
	if runs, _ := os.ReadFile(filepath.Join(f.dir.Work("a"), "runs")); string(runs) != "ran\n" {
		t.Errorf("runs = %q", runs)
	}
}

func TestKilledSupervisorLosesItsAttempts(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(script("a", "sleep 600 & echo $! > child; wait"))
	main, child := f.started("a").PID, pidIn(t, f.dir.Work("a"), "child")
	if err := syscall.Kill(f.SupervisorPID(), syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	f.start(script("b", "true"))

	f.wantEnd("a", Lost, -1, "supervisor")
	if alive(main) || alive(child) {
		t.Error("the loss was reported while its processes lived")
	}
	f.wantEnd("b", Exited, 0, "")
}

func TestSupervisorKilledInABurstRunsNothingTwice(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	const attempts = 100
	for i := range attempts {
		f.start(script(fmt.Sprint(i), "echo ran >> runs"))
	}
	f.started("20")
	if err := syscall.Kill(f.SupervisorPID(), syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	for i := range attempts {
		s := f.ended(fmt.Sprint(i))
		runs, _ := os.ReadFile(filepath.Join(f.dir.Work(s.Key), "runs"))
		if string(runs) != "ran\n" && (s.Outcome != Lost || len(runs) > 0) {
			t.Errorf("%+v left %q", s, runs)
		}
	}
}

func TestRecoverySparesAnotherProcessWithTheSamePID(t *testing.T) {
	t.Parallel()
	other := exec.Command("sleep", "600")
	other.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := other.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		_ = other.Process.Kill()
		_ = other.Wait()
	}()
	p, _ := proc.Inspect(other.Process.Pid)

	dir := workdir.Layout(t.TempDir())
	if err := dir.Create(); err != nil {
		t.Fatal(err)
	}
	records := map[string]record{
		"other-boot":    {Boot: "earlier", Handle: driver.Handle{Session: p.Session, Birth: p.Birth}},
		"other-session": {Boot: machine.BootID(), Handle: driver.Handle{Session: p.Session + 1, Birth: p.Birth}},
		"other-birth":   {Boot: machine.BootID(), Handle: driver.Handle{Session: p.Session, Birth: p.Birth - 1}},
	}
	for key, r := range records {
		r.Key, r.PID = key, p.PID
		if err := r.appendTo(dir.Record(key)); err != nil {
			t.Fatal(err)
		}
	}
	f := open(t, string(dir))
	for key := range records {
		f.wantEnd(key, Lost, -1, "")
	}
	if !alive(p.PID) {
		t.Error("recovery killed a process that was not its own")
	}
}
