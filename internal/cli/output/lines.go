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
