package dashboard

import (
	"regexp"
	"sync"
	"unicode/utf8"
)

const (
	maxLines, maxTailBytes = 1000, 128 << 10
	// maxLineBytes is where a longer line is broken.
	maxLineBytes = 4096
)

// The streams of a task's output.
const (
	stdout = iota
	stderr
)

// colours matches the sequences that only style a terminal's text. They would be noise when spelled out.
var colours = regexp.MustCompile("\x1b\\[[0-9;]*[mK]")

// tail keeps the last lines of both streams, in the order in which they began to arrive.
type tail struct {
	mu    sync.Mutex
	lines []*tailLine
	// open has each stream's unfinished line.
	open    [2]*tailLine
	count   int
	ended   bool
	problem error
}

type tailLine struct {
	number, stream int
	text           []byte
	// afterCR means that the next text replaces the line, as a progress bar intends.
	afterCR bool
}

func (t *tail) write(stream int, data []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range data {
		l := t.open[stream]
		if l == nil || c != '\n' && c != '\r' && !l.afterCR && l.fullBefore(c) {
			t.count++
			l = &tailLine{number: t.count, stream: stream}
			t.open[stream] = l
			t.lines = append(t.lines, l)
		}
		switch {
		case c == '\n':
			t.open[stream] = nil
		case c == '\r':
			l.afterCR = true
		case l.afterCR:
			l.text = append(l.text[:0], c)
			l.afterCR = false
		default:
			l.text = append(l.text, c)
		}
	}
	t.trim()
}

// fullBefore reports whether the line must be broken before c. It does not break within a character.
func (l *tailLine) fullBefore(c byte) bool {
	return len(l.text) >= maxLineBytes && utf8.RuneStart(c) || len(l.text) >= maxLineBytes+utf8.UTFMax
}

func (t *tail) trim() {
	from := len(t.lines)
	size := 0
	for from > 0 && len(t.lines)-from < maxLines && size < maxTailBytes {
		from--
		size += len(t.lines[from].text)
	}
	t.lines = append([]*tailLine(nil), t.lines[from:]...)
	for stream, l := range t.open {
		if l != nil && l.number < t.lines[0].number {
			t.open[stream] = nil
		}
	}
}

func (t *tail) reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lines = nil
	t.open = [2]*tailLine{}
	t.count = 0
	t.ended = false
	t.problem = nil
}

func (t *tail) end(problem error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
	t.problem = problem
}

// printed is a tail at one moment.
type printed struct {
	Lines []line
	// Skipped counts the lines before those.
	Skipped int
	Ended   bool
	Problem string
}

type line struct {
	Number int
	Stderr bool
	Text   string
}

func (t *tail) snapshot() printed {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := printed{Skipped: t.count - len(t.lines), Ended: t.ended}
	if t.problem != nil {
		p.Problem = t.problem.Error()
	}
	for _, l := range t.lines {
		// A template would turn a zero byte into the replacement character.
		p.Lines = append(p.Lines, line{l.number, l.stream == stderr, visible(string(colours.ReplaceAll(l.text, nil)))})
	}
	return p
}
