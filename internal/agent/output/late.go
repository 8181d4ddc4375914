package output

import (
	"os"
	"path/filepath"
	"time"
)

// A daemon that outlives its task may still hold the task's pipes. What it prints then is
// not stored, and readers are told that the output lacks its end.

const (
	// lateFile, in a log's directory, means that output came after the log was closed.
	lateFile = "late-output"
	// discardPause keeps a daemon that floods its pipe from occupying the supervisor.
	discardPause = 10 * time.Millisecond
)

// MarkLate records that the log lacks its end. It ignores failure, since the directory may have been removed.
func (o *Log) MarkLate() {
	o.noteOutlived()
	_ = os.WriteFile(filepath.Join(o.dir(), lateFile), nil, 0o600)
}

func (o *Log) noteOutlived() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.outlived = true
}

// Silent reports whether nothing was printed to a closed log, and no daemon is left that could.
func (o *Log) Silent() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.position() == Offsets{} && o.err == nil && !o.outlived
}

// Late says why the log in dir lacks its end, or returns "".
func Late(dir string) string {
	if _, err := os.Lstat(filepath.Join(dir, lateFile)); err != nil {
		return ""
	}
	return "a daemon that the command started went on printing after the task had ended"
}

// discardLate reads a pipe to its end, so that its writer does not die of SIGPIPE.
// That protection ends when the supervisor exits.
func (o *Log) discardLate(pipe *os.File) {
	defer pipe.Close()
	buf := make([]byte, bufferSize)
	for first := true; ; first = false {
		if _, err := pipe.Read(buf); err != nil {
			return
		}
		if first {
			o.MarkLate()
		}
		time.Sleep(discardPause)
	}
}
