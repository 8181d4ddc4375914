package output

import (
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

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
	case !l.foreground(): // The shell has the terminal now.
		text = ""
	case text == "":
		_, _ = io.WriteString(l.w, eraseLine)
	default:
		_, _ = io.WriteString(l.w, eraseLine+wrapOff+Escape(text)+wrapOn)
	}
	l.shown = text
}

// InForeground reports false for a job that its shell has put in the background.
func InForeground(terminal *os.File) bool {
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err != nil || group == syscall.Getpgrp() // Only a controlling terminal has jobs.
}
