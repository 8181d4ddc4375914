package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	redrawEvery = 250 * time.Millisecond
	// Away from a terminal the gap between lines doubles, from the first to the longest.
	firstGap   = 5 * time.Second
	longestGap = 5 * time.Minute
	// A look is followed by a rest of at least leastRest, and of restFactor times what it
	// took, so that a wait for very many tasks stays a light load on the worker.
	leastRest  = time.Second
	restFactor = 4
)

// A look says in a line how a wait stands. It returns "" if it cannot tell, and leaves
// any error for the call that waits to meet and report.
type look func(context.Context) string

// showProgress tells on standard error how a long wait stands, until stop is called.
func (a *app) showProgress(ctx context.Context, look look) (stop func()) {
	began := time.Now()
	timed := func(standing string) string {
		return fmt.Sprintf("[%s] %s", api.Duration(time.Since(began).Round(time.Second)), standing)
	}
	if a.stderr.line == nil {
		return inBackground(ctx, func(ctx context.Context) {
			for gap := firstGap; wakeup.Sleep(ctx, gap); gap = min(2*gap, longestGap) {
				if standing := look(ctx); standing != "" {
					a.notef("%s", timed(standing))
				}
			}
		})
	}
	return inBackground(ctx, func(ctx context.Context) {
		defer a.stderr.line.show("")
		standing, due := "", began
		for delay := firstLook; wakeup.Sleep(ctx, delay); delay = redrawEvery {
			if asked := time.Now(); !asked.Before(due) {
				standing = look(ctx)
				due = time.Now().Add(max(leastRest, restFactor*time.Since(asked)))
			}
			if standing == "" {
				a.stderr.line.show("")
			} else {
				a.stderr.line.show(timed(standing))
			}
		}
	})
}

// statusLine is the last line of a terminal, which is drawn again and again.
type statusLine struct {
	w          io.Writer
	foreground func() bool

	mu    sync.Mutex
	shown string
	// hiders counts the writes to either stream that are under way.
	hiders int
}

const (
	eraseLine = "\r\x1b[K"
	// A line that wrapped could not be erased, so the terminal is told to cut it at its edge.
	wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
)

// show replaces the line. Empty text erases it.
func (l *statusLine) show(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hiders == 0 {
		l.draw(text)
	}
}

// hide erases the line, and keeps it away until the function that it returns is called.
func (l *statusLine) hide() (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hiders++
	l.draw("")
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.hiders--
	}
}

func (l *statusLine) draw(text string) {
	switch {
	case text == l.shown:
	case !l.foreground(): // The line is the shell's by now.
		text = ""
	case text == "":
		_, _ = io.WriteString(l.w, eraseLine)
	default:
		_, _ = io.WriteString(l.w, eraseLine+wrapOff+escaped(text)+wrapOn)
	}
	l.shown = text
}

// inForeground reports false for a job that its shell has put in the background.
func inForeground(terminal *os.File) bool {
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err != nil || group == syscall.Getpgrp() // Only a controlling terminal has jobs.
}

// inBackground runs do until stop is called, which waits for it and may be called again.
func inBackground(ctx context.Context, do func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { do(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}
