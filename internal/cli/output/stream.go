// Package output owns what the billet command writes to its standard streams: lines, tables,
// JSON, colours and the status line. It escapes control characters, so that one user's text
// cannot drive another's terminal.
package output

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/term"
)

// Stream is a standard stream that goroutines can share. A failed write interrupts
// the command, so callers need not check for one.
type Stream struct {
	mu     sync.Mutex
	w      io.Writer
	failed func(error)
	// terminal means that w can redraw a line, and colour that it may show colours too.
	terminal, colour bool
	// line, which may be nil, is erased before each write.
	line *statusLine
	// raw means that w is a terminal in raw mode, where a line needs a carriage return too.
	raw atomic.Bool
}

// New returns a plain stream, which is not a terminal and ignores failed writes.
func New(w io.Writer) *Stream { return &Stream{w: w, failed: func(error) {}} }

// Standard returns the process's standard output and standard error. They call
// failed with the error of any write.
func Standard(failed func(error)) (stdout, stderr *Stream) {
	open := func(file *os.File) *Stream {
		terminal := term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
		return &Stream{w: file, failed: failed, terminal: terminal, colour: terminal && os.Getenv("NO_COLOR") == ""}
	}
	stdout = open(os.Stdout)
	stderr = open(os.Stderr)
	if stderr.terminal {
		stderr.line = &statusLine{w: os.Stderr, foreground: func() bool { return InForeground(os.Stderr) }}
		stdout.line = stderr.line
	}
	return stdout, stderr
}

func (s *Stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.line != nil {
		defer s.line.hide()()
	}
	n, err := s.w.Write(p)
	if err != nil {
		s.failed(err)
	}
	return n, err
}

// ShowsProgress reports whether s is a terminal with a status line, which makes lines of progress redundant.
func (s *Stream) ShowsProgress() bool { return s.terminal && s.line != nil }

// Linef writes one line, with control characters escaped.
func (s *Stream) Linef(format string, args ...any) { s.RawLine(Escape(fmt.Sprintf(format, args...))) }

// Notef writes one line after the program's name.
func (s *Stream) Notef(format string, args ...any) { s.Linef("billet: "+format, args...) }

// RawLine writes a line that has been escaped already.
func (s *Stream) RawLine(line string) {
	if s.raw.Load() {
		line += "\r"
	}
	_, _ = io.WriteString(s, line+"\n")
}

// SetRaw says whether the terminal is in raw mode. It does nothing to a stream that is no terminal.
func (s *Stream) SetRaw(raw bool) { s.raw.Store(raw && s.terminal) }

// Section starts a part of the output.
func (s *Stream) Section(title string) { s.RawLine("\n" + s.Paint(bold, title)) }

// Hintf ends the output with what to do next.
func (s *Stream) Hintf(format string, args ...any) {
	s.RawLine("\n" + Escape(fmt.Sprintf(format, args...)))
}

// JSON writes v as indented JSON.
func (s *Stream) JSON(v any) error { return s.encode(v, "  ") }

// JSONLine writes v as one line of JSON.
func (s *Stream) JSONLine(v any) error { return s.encode(v, "") }

func (s *Stream) encode(v any, indent string) error {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", indent)
	if err := enc.Encode(v); err != nil {
		return err
	}
	_, err := s.Write(escapeJSON(buf.Bytes()))
	return err
}
