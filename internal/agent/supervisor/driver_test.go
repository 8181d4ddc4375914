package supervisor

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/machine"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/internal/protocol"
)

// traceDriver runs nothing. It notes each call, with the handle that is on disk at that moment.
type traceDriver struct {
	dir   workdir.Layout
	calls []string
	// during is called in each step, and may fail Prepare or Start.
	during func(step string) error
	// Its handle's Birth is 1 once prepared, 2 once started and 3 once ended.
	handle driver.Handle
}

func (d *traceDriver) note(step string) error {
	d.calls = append(d.calls, fmt.Sprintf("%s:%d", step, readRecord(d.dir.Record("a"), "a").Birth))
	return d.during(step)
}

func (d *traceDriver) Prepare(driver.Attempt) (driver.Instance, error) {
	d.handle.Birth = 1
	return d, d.note("prepare")
}

func (d *traceDriver) Start() (int, error) {
	if err := d.note("start"); err != nil {
		return 0, err
	}
	d.handle.Birth = 2
	return 7, nil
}

func (d *traceDriver) Wait() driver.Result {
	_ = d.note("wait")
	d.handle.Birth = 3
	return driver.Result{}
}

func (d *traceDriver) Recover(pid int, h driver.Handle) {
	d.calls = append(d.calls, fmt.Sprintf("recover:%d:%d", pid, h.Birth))
}

func (d *traceDriver) Handle() driver.Handle                    { return d.handle }
func (d *traceDriver) Exec(driver.Exec) (driver.Process, error) { return nil, d.note("exec") }

func (d *traceDriver) Signal(driver.Signal)   { _ = d.note("signal") }
func (d *traceDriver) Writes() workdir.Writes { return workdir.Writes{} }
func (d *traceDriver) Observe() func() bool   { return nil }
func (d *traceDriver) Close()                 { _ = d.note("close") }

func newTracedServer(t *testing.T) (*server, *traceDriver) {
	d := &traceDriver{dir: workdir.Layout(t.TempDir())}
	must(t, d.dir.Create())
	return newServer(d.dir, d), d
}

func TestHandleIsStoredBeforeEachStepOfADriver(t *testing.T) {
	for _, c := range []struct {
		name, failIn, stopIn string
		outcome              Outcome
		calls                string
	}{
		{name: "plain run", outcome: Exited, calls: "prepare:0 start:1 wait:2 close:2"},
		{name: "prepare fails", failIn: "prepare", outcome: HostFault, calls: "prepare:0"},
		{name: "start fails", failIn: "start", outcome: HostFault, calls: "prepare:0 start:1 close:1"},
		{name: "stop during prepare", stopIn: "prepare", outcome: Stopped, calls: "prepare:0 close:1"},
		{name: "stop during start", stopIn: "start", outcome: Exited, calls: "prepare:0 start:1 signal:1 wait:2 close:2"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s, d := newTracedServer(t)
			d.during = func(step string) error {
				switch step {
				case c.failIn:
					return errors.New("no room")
				case c.stopIn:
					s.handle(command{Stop: "a"})
				}
				return nil
			}
			s.start(script("a", ""))
			<-s.ended
			if calls := strings.Join(d.calls, " "); calls != c.calls {
				t.Errorf("the calls were %q, want %q", calls, c.calls)
			}
			if stored := lastRecord(d.dir, "a"); stored.Outcome != c.outcome {
				t.Errorf("stored %+v, want outcome %s", stored, c.outcome)
			}
		})
	}
}

func TestDriverRecoversOnlyAttemptsOfThisBoot(t *testing.T) {
	for boot, want := range map[string]string{machine.BootID(): "recover:7:2", "earlier": ""} {
		s, d := newTracedServer(t)
		running := record{Status: Status{Key: "a", PID: 7}, Boot: boot, Handle: driver.Handle{Birth: 2}}
		must(t, running.appendTo(d.dir.Record("a")))
		must(t, s.recoverAttempts())
		<-s.ended
		if calls := strings.Join(d.calls, " "); calls != want {
			t.Errorf("for boot %q the calls were %q, want %q", boot, calls, want)
		}
		if stored := lastRecord(d.dir, "a"); stored.Outcome != Lost {
			t.Errorf("for boot %q it stored %+v", boot, stored)
		}
	}
}

func TestACallerIsGoneOnlyOnceItCouldHaveBeenHeard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var x sessions
		seen := time.Now()
		for range 2 {
			x.excuse(0)
			time.Sleep(protocol.CallerTimeout)
			early := x.expired(seen)
			time.Sleep(time.Second)
			if early || !x.expired(seen) || x.expired(time.Now()) {
				t.Errorf("after %s, the caller is gone at the wrong time", time.Since(seen))
			}
		}
	})
}
