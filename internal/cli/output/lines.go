package output

import (
	"bytes"
	"io"
)

// ByLine returns writers for a task's two streams that hand each line to emit. flush
// emits the last lines, if those had no end.
func ByLine(emit func(stream, line string)) (stdout, stderr io.Writer, flush func()) {
	out := &lineWriter{emit: func(line string) { emit("stdout", line) }}
	err := &lineWriter{emit: func(line string) { emit("stderr", line) }}
	return out, err, func() {
		out.flush()
		err.flush()
	}
}

// maxLine is where lineWriter breaks output that has no line ends.
const maxLine = 64 << 10

// lineWriter hands whole lines, without their ends, to emit.
type lineWriter struct {
	emit    func(line string)
	partial []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		text, whole := bytes.CutSuffix(line, []byte("\n"))
		w.partial = append(w.partial, text...)
		if whole || len(w.partial) >= maxLine {
			w.emit(string(w.partial))
			w.partial = w.partial[:0]
		}
	}
	return len(p), nil
}

func (w *lineWriter) flush() {
	if len(w.partial) > 0 {
		w.emit(string(w.partial))
		w.partial = w.partial[:0]
	}
}

// Labelled returns writers for a task's two streams that begin each line with a label and a tab.
// flush ends the last lines, if those had no end.
func Labelled(label string, toStdout, toStderr io.Writer) (stdout, stderr io.Writer, flush func()) {
	prefix := Escape(label) + "\t"
	out := &labelWriter{w: toStdout, prefix: prefix}
	err := &labelWriter{w: toStderr, prefix: prefix}
	return out, err, func() {
		out.flush()
		err.flush()
	}
}

// labelWriter holds nothing back, so it need not break a long line.
type labelWriter struct {
	w       io.Writer
	prefix  string
	midLine bool
}

func (w *labelWriter) Write(p []byte) (int, error) {
	var labelled []byte
	for line := range bytes.Lines(p) {
		if !w.midLine {
			labelled = append(labelled, w.prefix...)
		}
		labelled = append(labelled, line...)
		w.midLine = line[len(line)-1] != '\n'
	}
	if _, err := w.w.Write(labelled); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (w *labelWriter) flush() {
	if w.midLine {
		_, _ = w.Write([]byte("\n"))
	}
}
