package logship

import (
	"bytes"
	"encoding/json"
	"os"
	"time"
)

// maxBacklog bounds the attempts that wait. The output of any more stays on the host alone.
const maxBacklog = 50_000

// attempt names an ended attempt to the pool.
type attempt struct {
	Key    string `json:"key"`
	Task   string `json:"task"`
	Number int    `json:"number"`
	// Silent means that it is known to have no output, so that nothing need be read.
	Silent bool `json:"silent,omitempty"`
}

// backlog is the attempts whose output is unsent, oldest first. Its file has a line of JSON for each, and
// may also have some that were sent. Like the output itself, the file is not synced. If it cannot be
// written, only a restart loses the list.
type backlog struct {
	path string
	// file is open for appending, or nil.
	file *os.File
	// waiting is never changed in place, so a copy of the slice stays valid.
	waiting []attempt
	// since says when each of them was added.
	since map[string]time.Time
	// stale counts the file's lines that are no longer waiting.
	stale int
}

func openBacklog(path string) *backlog {
	b := &backlog{path: path, since: map[string]time.Time{}}
	data, _ := os.ReadFile(path)
	for line := range bytes.Lines(data) {
		var a attempt
		if json.Unmarshal(line, &a) == nil {
			b.enqueue(a)
		}
	}
	return b
}

func (b *backlog) enqueue(a attempt) {
	if _, listed := b.since[a.Key]; !listed && len(b.waiting) < maxBacklog {
		b.waiting = append(b.waiting, a)
		b.since[a.Key] = time.Now()
	}
}

func (b *backlog) add(ended []attempt) {
	before := len(b.waiting)
	for _, a := range ended {
		b.enqueue(a)
	}
	if len(b.waiting) == before {
		return
	}
	if b.file == nil {
		b.file, _ = os.OpenFile(b.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	}
	if _, err := b.file.Write(linesOf(b.waiting[before:])); err != nil {
		b.close()
	}
}

// remove drops the oldest n. It rewrites the file once that is at least half stale.
func (b *backlog) remove(n int) {
	for _, a := range b.waiting[:n] {
		delete(b.since, a.Key)
	}
	b.waiting = b.waiting[n:]
	b.stale += n
	if n == 0 || b.stale < len(b.waiting) {
		return
	}
	b.stale = 0
	b.close()
	if next := b.path + ".new"; os.WriteFile(next, linesOf(b.waiting), 0o600) == nil {
		_ = os.Rename(next, b.path)
	}
}

// close closes the file, if it is open. The next add opens it again.
func (b *backlog) close() {
	_ = b.file.Close()
	b.file = nil
}

func linesOf(attempts []attempt) (lines []byte) {
	for _, a := range attempts {
		line, _ := json.Marshal(a) // It always encodes.
		// The leading newline keeps a torn line from spoiling this one.
		lines = append(append(lines, '\n'), line...)
	}
	return lines
}
