package output

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// An attempt's output is stored as three streams: the task's two, in the order of their
// descriptors, and the marks that say in which order those were written.
const (
	stdoutStream = iota
	stderrStream
	markStream

	noStream = -1
)

var streamNames = [3]string{"stdout", "stderr", "order"}

// segment is a file that holds part of a stream. Its name carries the offset of
// its first byte and it only grows, so readers need no lock.
type segment struct{ start, size int64 }

func (s segment) end() int64 { return s.start + s.size }

func segmentPath(dir string, stream int, start int64) string {
	return filepath.Join(dir, streamNames[stream]+"."+strconv.FormatInt(start, 10))
}

func parseSegmentName(name string, stream int) (start int64, ok bool) {
	digits, ok := strings.CutPrefix(name, streamNames[stream]+".")
	if !ok {
		return 0, false
	}
	// 61 bits leave room to add a size, and the other stream's offset.
	n, err := strconv.ParseUint(digits, 10, 61)
	return int64(n), err == nil && strconv.FormatUint(n, 10) == digits
}

// listing has the segments of a directory at one moment. Any method may return
// fs.ErrNotExist, which means that a segment has been dropped since.
type listing struct {
	dir string
	// starts is in rising order for each stream.
	starts [3][]int64
}

func listSegments(dir string) (listing, error) {
	l := listing{dir: dir}
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return l, ErrUnknownAttempt
	}
	for stream := range l.starts {
		for _, entry := range entries {
			if start, ok := parseSegmentName(entry.Name(), stream); ok && entry.Type().IsRegular() {
				l.starts[stream] = append(l.starts[stream], start)
			}
		}
		slices.Sort(l.starts[stream])
	}
	return l, err
}

func (l listing) segment(stream, i int) (segment, error) {
	start := l.starts[stream][i]
	info, err := os.Lstat(segmentPath(l.dir, stream, start))
	if err != nil {
		return segment{}, err
	}
	return segment{start, info.Size()}, nil
}

// ends returns the offsets after the last stored bytes.
func (l listing) ends() (Offsets, error) {
	var ends [2]int64
	for stream := range ends {
		if n := len(l.starts[stream]); n > 0 {
			last, err := l.segment(stream, n-1)
			if err != nil {
				return Offsets{}, err
			}
			ends[stream] = last.end()
		}
	}
	return Offsets{ends[stdoutStream], ends[stderrStream]}, nil
}

// firstFrom returns the first segment that has a byte at or after an offset.
func (l listing) firstFrom(stream int, offset int64) (s segment, found bool, err error) {
	after, _ := slices.BinarySearch(l.starts[stream], offset+1)
	for i := max(0, after-1); i < len(l.starts[stream]); i++ {
		s, err = l.segment(stream, i)
		if err != nil {
			return s, false, err
		}
		if s.size > 0 && s.end() > offset {
			return s, true, nil
		}
	}
	return segment{}, false, nil
}

// read returns n bytes of a segment, from an offset in its stream.
func (l listing) read(stream int, s segment, offset, n int64) ([]byte, error) {
	file, err := os.Open(segmentPath(l.dir, stream, s.start))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data := readBuffer(n)
	_, err = file.ReadAt(data, offset-s.start)
	return data, err
}

// largeRead is the size of the buffers that are used again. A follower of a flood would otherwise
// have the agent spend more time collecting garbage than reading.
const largeRead = 1 << 20

var largeReads = sync.Pool{New: func() any { return new([largeRead]byte) }}

func readBuffer(n int64) []byte {
	if n < largeRead/8 || n > largeRead {
		return make([]byte, n)
	}
	return largeReads.Get().(*[largeRead]byte)[:n]
}

// Recycle takes back the Data of a Chunk that is no longer needed. Calling it is optional.
func Recycle(data []byte) {
	if cap(data) == largeRead {
		largeReads.Put((*[largeRead]byte)(data[:largeRead]))
	}
}

// streamLog is the writer's side of one stream.
type streamLog struct {
	dir    string
	stream int
	// next is the offset of the next byte, and stored the offset after the last
	// one on disk. They differ only after a failed write.
	next, stored int64
	kept         int64
	segments     []segment
	// file is the last segment, or nil when the next write begins a new one. It has room for so many more bytes.
	file *os.File
	room int64
}

// store writes as much of data as fits in the current segment, or in a new one of the given size.
func (s *streamLog) store(data []byte, segmentSize int64) (int, error) {
	if s.file == nil {
		file, err := os.OpenFile(segmentPath(s.dir, s.stream, s.next), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return 0, err
		}
		s.file = file
		s.room = segmentSize
		s.segments = append(s.segments, segment{start: s.next})
	}
	n, err := s.file.Write(data[:min(int64(len(data)), s.room)])
	last := &s.segments[len(s.segments)-1]
	if n > 0 {
		last.size += int64(n)
		s.kept += int64(n)
		s.next += int64(n)
		s.room -= int64(n)
		s.stored = s.next
	}
	if last.size == 0 {
		// A full disk must not collect an empty file for every write.
		_ = os.Remove(s.file.Name())
		s.segments = s.segments[:len(s.segments)-1]
	}
	if err != nil || s.room == 0 {
		err = cmp.Or(err, s.close())
	}
	return n, err
}

// reopen goes on in the last segment, if that has room. Otherwise the next write begins a new one.
func (s *streamLog) reopen(segmentSize int64) {
	if len(s.segments) == 0 {
		return
	}
	last := s.segments[len(s.segments)-1]
	if last.end() == s.next && last.size < segmentSize {
		s.file, _ = os.OpenFile(segmentPath(s.dir, s.stream, last.start), os.O_WRONLY|os.O_APPEND, 0)
		s.room = segmentSize - last.size
	}
}

func (s *streamLog) close() error {
	if s.file == nil {
		return nil
	}
	err := s.file.Close()
	s.file = nil
	return err
}

// nextToDrop returns the index of the segment to drop next: the oldest after the stream's
// beginning, which has up to a quarter of what is kept. The last segment always stays.
func (s *streamLog) nextToDrop() (i int, ok bool) {
	var beginning int64
	for i < len(s.segments)-2 && s.segments[i].start == beginning && (i == 0 || s.segments[i].end() <= s.kept/4) {
		beginning = s.segments[i].end()
		i++
	}
	return i, len(s.segments) > 1
}

func (s *streamLog) drop(i int) {
	_ = os.Remove(segmentPath(s.dir, s.stream, s.segments[i].start))
	s.kept -= s.segments[i].size
	s.segments = slices.Delete(s.segments, i, i+1)
}

// IsSegmentName reports whether a file's name is one that a Log would give it.
func IsSegmentName(name string) bool {
	for stream := range streamNames {
		if _, ok := parseSegmentName(name, stream); ok {
			return true
		}
	}
	return false
}
