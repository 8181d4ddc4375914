package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/creack/pty"

	"github.com/billet-sched/billet/internal/platform/wakeup"
)

// onTerminal is the scripts' program "terminal COMMAND...". It runs the command on a
// terminal, and prints what that receives. For each SIGINT it types Ctrl-C there.
func onTerminal() {
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	cmd := exec.Command(os.Args[1], os.Args[2:]...)
	terminal, err := pty.Start(cmd)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	go func() {
		for range interrupts {
			_, _ = terminal.WriteString("\x03")
		}
	}()
	// The copy ends, on Linux with an error, when the command has closed the terminal.
	_, _ = io.Copy(os.Stdout, terminal)
	_ = cmd.Wait()
	fmt.Printf("exit code %d\n", cmd.ProcessState.ExitCode())
}

func TestColoursLeaveColumnsAligned(t *testing.T) {
	printed := func(colour bool) string {
		var out strings.Builder
		list := newTable("ID", "STATE", "REASON")
		list.row("a", "succeeded", "")
		list.row("naïve", "lost", "gone")
		list.row("c", "cancelled", "\x1b[31m")
		list.print(&sink{w: &out, colour: colour})
		return out.String()
	}
	const want = "ID     STATE      REASON\na      succeeded\nnaïve  lost       gone\nc      cancelled  \\x1b[31m\n"
	if got := printed(false); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	if got := printed(true); !strings.Contains(got, "\x1b[31mlost\x1b[0m") || styling.ReplaceAllString(got, "") != want {
		t.Errorf("in colour: %q", got)
	}
}

// screen is what a terminal has received.
type screen struct {
	mu       sync.Mutex
	received strings.Builder
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.received.Write(p)
}

// expect fails unless the screen shows want, once all that was erased is gone.
func (s *screen) expect(t *testing.T, want string) {
	t.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	shown := regexp.MustCompile(".*"+regexp.QuoteMeta(eraseLine)).ReplaceAllString(s.received.String(), "")
	if shown = strings.NewReplacer(wrapOff, "", wrapOn, "").Replace(shown); shown != want {
		t.Errorf("the screen shows %q, want %q", shown, want)
	}
}

func (s *screen) app(foreground bool) *app {
	line := &statusLine{w: s, foreground: func() bool { return foreground }}
	return &app{stdout: &sink{w: s, line: line}, stderr: &sink{w: s, line: line}}
}

func saying(text string) look { return func(context.Context) string { return text } }

func TestProgressOnATerminalIsOneLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s screen
		a := s.app(true)
		stop := a.showProgress(t.Context(), saying("a\nb"))
		time.Sleep(firstLook / 2)
		s.expect(t, "")
		time.Sleep(time.Minute)
		s.expect(t, `[1m] a\nb`)
		a.stdout.linef("news")
		s.expect(t, "news\n")
		time.Sleep(time.Second)
		s.expect(t, "news\n"+`[1m1s] a\nb`)
		stop()
		s.expect(t, "news\n")
	})
}

func TestABackgroundJobDrawsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s screen
		defer s.app(false).showProgress(t.Context(), saying("waiting"))()
		time.Sleep(time.Minute)
		s.expect(t, "")
	})
}

func TestProgressElsewhereGetsRarer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s screen
		defer (&app{stderr: &sink{w: &s}}).showProgress(t.Context(), saying("waiting"))()
		time.Sleep(16 * time.Minute)
		want := ""
		for _, at := range strings.Fields("5s 15s 35s 1m15s 2m35s 5m15s 10m15s 15m15s") {
			want += "billet: [" + at + "] waiting\n"
		}
		s.expect(t, want)
	})
}

func TestSlowLooksAreRare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		looks := 0
		stop := new(screen).app(true).showProgress(t.Context(), func(ctx context.Context) string {
			looks++
			wakeup.Sleep(ctx, 2*time.Second)
			return "waiting"
		})
		time.Sleep(time.Minute)
		if stop(); looks != 6 {
			t.Errorf("a minute had %d looks of two seconds, want 6", looks)
		}
	})
}
