package runner

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"sync"
)

// streamNames is indexed by stream, in the order of the descriptors.
var streamNames = [2]string{"stdout", "stderr"}

// segmentsPerLimit sets how much is dropped at once: an eighth of the limit.
const segmentsPerLimit = 8

// segment is a file that holds part of a stream. Its name carries the offset of
// its first byte and it only grows, so readers need no lock and no index.
type segment struct{ start, size int64 }

func (s segment) end() int64 { return s.start + s.size }

func segmentPath(dir string, stream int, start int64) string {
	return filepath.Join(dir, streamNames[stream]+"."+strconv.FormatInt(start, 10))
}

// outputLog stores the newest output of an attempt, under one limit for both streams.
type outputLog struct {
	dir   string
	limit int64
	grew  func()

	mu      sync.Mutex
	streams [2]streamLog
	watched bool
	err     error
}

type streamLog struct {
	// next is the offset of the next byte, and stored the offset after the last
	// one on disk. They differ only after a failed write.
	next, stored int64
	kept         int64
	segments     []segment
	// file is the last segment, or nil when the next write begins a new one.
	file *os.File
}

func newOutputLog(dir string, limit int64, grew func()) *outputLog {
	return &outputLog{dir: dir, limit: max(limit, segmentsPerLimit), grew: grew}
}

// write never fails: a full disk costs output, which readers see as dropped,
// rather than blocking the task.
func (o *outputLog) write(stream int, data []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	s := &o.streams[stream]
	end := s.next + int64(len(data))
	for len(data) > 0 {
		n, err := o.store(stream, data)
		if err != nil {
			o.err = cmp.Or(o.err, err)
			o.closeSegment(s)
			break
		}
		data = data[n:]
	}
	s.next = end
	if o.watched {
		o.watched = false
		o.grew()
	}
}

// store writes as much of data as fits in the stream's current segment.
func (o *outputLog) store(stream int, data []byte) (int, error) {
	s := &o.streams[stream]
	room := o.limit / segmentsPerLimit
	if s.file != nil {
		room -= s.segments[len(s.segments)-1].size
	}
	data = data[:min(int64(len(data)), room)]
	o.makeRoom(int64(len(data)))

	if s.file == nil {
		file, err := os.OpenFile(segmentPath(o.dir, stream, s.next), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return 0, err
		}
		s.file, s.segments = file, append(s.segments, segment{start: s.next})
	}
	n, err := s.file.Write(data)
	last := &s.segments[len(s.segments)-1]
	if last.size+int64(n) == 0 {
		// A full disk must not collect an empty file for every write.
		_ = os.Remove(s.file.Name())
		s.segments = s.segments[:len(s.segments)-1]
		return 0, err
	}
	last.size += int64(n)
	s.kept += int64(n)
	s.next += int64(n)
	s.stored = s.next
	if int64(n) == room {
		o.closeSegment(s)
	}
	return n, err
}

// makeRoom drops old segments of the stream that holds more, so that a flood on
// stdout cannot push out the few lines on stderr that explain it.
func (o *outputLog) makeRoom(n int64) {
	for o.streams[0].kept+o.streams[1].kept+n > o.limit {
		stream := 0
		if o.streams[1].kept > o.streams[0].kept {
			stream = 1
		}
		s := &o.streams[stream]
		_ = os.Remove(segmentPath(o.dir, stream, s.segments[0].start))
		s.kept -= s.segments[0].size
		s.segments = s.segments[1:]
	}
}

func (o *outputLog) closeSegment(s *streamLog) {
	if s.file != nil {
		o.err = cmp.Or(o.err, s.file.Close())
		s.file = nil
	}
}

// watch has grew called once, as soon as the streams together pass seen bytes.
func (o *outputLog) watch(seen int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.watched = o.streams[0].stored+o.streams[1].stored <= seen
	if !o.watched {
		o.grew()
	}
}

// close returns the first error that cost output.
func (o *outputLog) close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for i := range o.streams {
		o.closeSegment(&o.streams[i])
	}
	return o.err
}
