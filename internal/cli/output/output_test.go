package output

import (
	"context"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
)

func TestColoursLeaveColumnsAligned(t *testing.T) {
	printed := func(colour bool) string {
		var out strings.Builder
		list := NewTable("ID", "STATE", "REASON")
		list.Row("a", "succeeded", "")
		list.Row("naïve", "lost", "gone")
		list.Row("c", "cancelled", "\x1b[31m")
		list.Print(&Stream{w: &out, colour: colour})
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
	shown = strings.NewReplacer(wrapOff, "", wrapOn, "").Replace(shown)
	if shown != want {
		t.Errorf("the screen shows %q, want %q", shown, want)
	}
}

func (s *screen) terminal(foreground bool) *Stream {
	return &Stream{w: s, line: &statusLine{w: s, foreground: func() bool { return foreground }}}
}

func startProgress(t *testing.T, s *Stream, progress ProgressFunc) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { s.ShowProgress(ctx, progress) })
	return func() {
		cancel()
		running.Wait()
	}
}

func saying(text string) ProgressFunc { return func(context.Context) string { return text } }

func TestProgressOnATerminalIsOneLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s screen
		stderr := s.terminal(true)
		stdout := &Stream{w: &s, line: stderr.line}
		stop := startProgress(t, stderr, saying("a\nb"))
		time.Sleep(firstDraw / 2)
		s.expect(t, "")
		time.Sleep(time.Minute)
		s.expect(t, `[1m] a\nb`)
		stdout.Linef("news")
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
		defer startProgress(t, s.terminal(false), saying("waiting"))()
		time.Sleep(time.Minute)
		s.expect(t, "")
	})
}

func TestProgressElsewhereGetsRarer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s screen
		defer startProgress(t, New(&s), saying("waiting"))()
		time.Sleep(16 * time.Minute)
		want := ""
		for _, at := range strings.Fields("5s 15s 35s 1m15s 2m35s 5m15s 10m15s 15m15s") {
			want += "billet: [" + at + "] waiting\n"
		}
		s.expect(t, want)
	})
}

func TestSlowPollsAreRare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		polls := 0
		stop := startProgress(t, new(screen).terminal(true), func(ctx context.Context) string {
			polls++
			wakeup.Sleep(ctx, 2*time.Second)
			return "waiting"
		})
		time.Sleep(time.Minute)
		stop()
		if polls != 6 {
			t.Errorf("a minute had %d polls of two seconds, want 6", polls)
		}
	})
}

func TestQuotedOutputKeepsOnlyTabsAndColours(t *testing.T) {
	if got, want := QuoteTaskOutput("\x1b[31ma\tb\rc\x1b[1A\r"), "\x1b[31ma\tb"+`\rc\x1b[1A`+"\x1b[0m"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
