package stdio

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/tests/expect"
)

// fixture is an open pipe, which the test reads in place of a process.
type fixture struct {
	*Input
	t  *testing.T
	fd int
}

func open(t *testing.T) fixture {
	in := NewInput(nil)
	fd, err := in.OpenPipe(nil)
	expect.NoError(t, errors.Join(err, syscall.SetNonblock(int(fd), true)))
	t.Cleanup(func() { in.Close() })
	return fixture{in, t, int(fd)}
}

func (f fixture) send(offset int64, data string, eof bool) protocol.SessionState {
	return f.Serve(context.Background(), protocol.SessionRequest{Offset: offset, Data: []byte(data), EOF: eof})
}

// read fails the test unless the pipe gives want next. An empty one stands for the end of file.
func (f fixture) read(want string) {
	f.t.Helper()
	buf := make([]byte, max(1, len(want)))
	var n int
	expect.Eventually(f.t, func() (err error) {
		n, err = syscall.Read(f.fd, buf)
		return err
	})
	if string(buf[:n]) != want {
		f.t.Fatalf("read %q, not %q", buf[:n], want)
	}
}

func TestRequestsAreSafeToRepeat(t *testing.T) {
	f := open(t)
	f.send(0, "a", false)
	f.send(0, "a", false)
	f.send(0, "ab", false)
	f.send(5, "gap", true)
	f.send(0, "a", true)
	f.send(2, strings.Repeat("x", protocol.InputWindow+1), false)
	f.read("a")
	if state := f.send(2, "c", true); state.Received != 3 || state.Consumed != 1 {
		t.Errorf("the state is %+v", state)
	}
	f.send(3, "late", false)
	f.read("b")
	f.read("c")
	f.read("")
	if consumed, failure := f.Close(); consumed != 3 || failure != "" {
		t.Errorf("it closed with %d and %q", consumed, failure)
	}
}

// watch runs Watch for a process that works while the flag is set. It needs a synctest bubble.
func (f fixture) watch(works *atomic.Bool) (killed *atomic.Bool) {
	killed = new(atomic.Bool)
	expired := func(seen time.Time) bool { return time.Since(seen) > protocol.CallerTimeout }
	go f.Watch(expired, func() func() bool { return works.Load }, 0, func() { killed.Store(true) })
	return killed
}

func TestASilentCallerFailsOnlyAnIdleProcessThatReads(t *testing.T) {
	for name, test := range map[string]struct {
		sent, read        string
		eof, works, fails bool
	}{
		"nothing sent or read": {},
		"nothing read":         {sent: "half"},
		"some left":            {sent: "half", read: "h"},
		"all sent":             {sent: "w", read: "w", eof: true},
		"all read":             {sent: "h", read: "h", fails: true},
		"all read, at work":    {sent: "h", read: "h", works: true},
		"waits for any":        {read: probe, fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := open(t)
				f.send(0, test.sent, test.eof)
				var works atomic.Bool
				works.Store(test.works)
				killed := f.watch(&works)
				time.Sleep(idleTimeout + time.Minute)
				if test.read != "" {
					f.read(test.read)
				}
				time.Sleep(idleTimeout + time.Minute)
				if test.fails {
					f.checkEmpty()
				}
				if _, failure := f.Close(); killed.Load() != test.fails || (failure != "") != test.fails {
					t.Errorf("killed is %v, and the failure is %q", killed.Load(), failure)
				}
			})
		})
	}
}

// checkEmpty fails the test if the pipe has data, or has ended.
func (f fixture) checkEmpty() {
	f.t.Helper()
	if n, err := syscall.Read(f.fd, make([]byte, 1)); !errors.Is(err, syscall.EAGAIN) {
		f.t.Errorf("a further read gave %d and %v", n, err)
	}
}

func TestASuspendedCallerGoesOnWhereItWas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t)
		var works atomic.Bool
		killed := f.watch(&works)
		works.Store(true)
		time.Sleep(24 * time.Hour)
		f.checkEmpty()
		works.Store(false)
		for offset := range int64(3) {
			f.Heard(protocol.SessionRequest{})
			f.send(offset, "x", false)
			f.read("x")
			time.Sleep(idleTimeout)
		}
		if killed.Load() {
			t.Fatal("it was killed")
		}
		f.Heard(protocol.SessionRequest{Leave: "it has left"})
		synctest.Wait()
		if !killed.Load() {
			t.Error("it waits for a caller that has left")
		}
	})
}
