// Package output owns what attempts print: the pipes that it arrives through, the log that
// stores it in segment files under a size limit, and reading it back in the order of writing.
//
// The supervisor writes a Log. The agent reads the same files with Read, and needs no lock.
// A Follower makes the writer wait rather than drop what it has not read.
package output

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/platform/wakeup"
)

const (
	// A segment, and so what is dropped at once, is an eighth of what is kept.
	segmentsPerLimit = 8
	// minSegment keeps a small output in one file, and minMarkBytes its marks whole.
	minSegment   = 256 << 10
	minMarkBytes = 64 << 10
	// diskWait is how long a task is paused, at most once in diskWaitEvery, for room to be made on the disk.
	diskWait      = 2 * time.Second
	diskWaitEvery = time.Minute
	diskPoll      = 50 * time.Millisecond
	// minOutput is how much a log holds before it looks at the disk.
	minOutput = 1 << 20
)

// outputShare is how much output a log may keep even on a disk that is short.
var outputShare = diskspace.Margin{Percent: 2, Max: diskspace.Amount{Bytes: 16 << 20}}

var errDiskShort = errors.New("the host was short of disk space")

// Log stores the output of an attempt, under one limit for both streams. Past the
// limit it keeps the beginning and the end.
type Log struct {
	limit    int64
	onGrowth func()
	// leasesChanged fires when a write that waits for a follower should look again.
	leasesChanged wakeup.Broadcast

	mu      sync.Mutex
	streams [3]streamLog
	// current is the stream that was written last.
	current int
	// watched means that onGrowth is due at the next write.
	watched bool
	resumed bool
	// outlived means that a daemon has printed, or may yet print, what the log does not store.
	outlived bool
	// err is the first failure that lost output.
	err error

	// ceiling, unless zero, stands in for the limit while the disk is short.
	ceiling int64
	// measured is how much had been printed at the last look at the disk.
	measured     int64
	waitedOnDisk time.Time

	leases map[string]lease
	// stalled counts the writes that wait for a follower. Once draining, none does.
	stalled  int
	draining bool
}

// NewLog returns a log that keeps up to limit bytes in dir. It creates files only when written to.
// onGrowth is for Watch.
func NewLog(dir string, limit int64, onGrowth func()) *Log {
	o := &Log{limit: max(limit, segmentsPerLimit), onGrowth: onGrowth}
	for stream := range o.streams {
		o.streams[stream] = streamLog{dir: dir, stream: stream}
	}
	return o
}

func (o *Log) dir() string { return o.streams[stdoutStream].dir }

func (o *Log) kept() int64 { return o.streams[stdoutStream].kept + o.streams[stderrStream].kept }

func (o *Log) position() Offsets {
	return Offsets{o.streams[stdoutStream].next, o.streams[stderrStream].next}
}

// write waits for followers that lag. It never fails: on a disk that stays full
// the output is lost, and readers see it as dropped.
func (o *Log) write(stream int, data []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	s := &o.streams[stream]
	for len(data) > 0 {
		piece := data[:min(int64(len(data)), o.limit/segmentsPerLimit)]
		o.measureDisk()
		o.makeRoom(int64(len(piece)))
		o.mark(stream)
		n, err := s.store(piece, o.segmentSize())
		data = data[n:]
		if o.watched {
			o.watched = false
			o.onGrowth()
		}
		if err == nil || diskspace.IsFull(err) && o.awaitDisk(diskspace.FullMargin()) {
			continue
		}
		o.err = cmp.Or(o.err, err)
		o.mark(stream)
		s.next += int64(len(data))
		return
	}
}

func (o *Log) segmentSize() int64 {
	return min(o.limit/segmentsPerLimit, max(minSegment, o.kept()/segmentsPerLimit))
}

// markLimit is how much the marks may take, on top of the limit.
func (o *Log) markLimit() int64 { return max(minMarkBytes, cmp.Or(o.ceiling, o.limit)/4) }

// markSegmentSize holds whole marks.
func (o *Log) markSegmentSize() int64 {
	return o.markLimit() / segmentsPerLimit / markSize * markSize
}

// mark records a change of stream. If the mark cannot be stored, only the order is lost.
func (o *Log) mark(stream int) {
	if stream == o.current {
		return
	}
	o.current = stream
	if o.position().Total() == 0 {
		return
	}
	marks := &o.streams[markStream]
	if i, ok := marks.nextToDrop(); ok && marks.kept+markSize > o.markLimit() {
		marks.drop(i)
	}
	end := marks.next + markSize
	_, _ = marks.store(encodeMark(o.position()), o.markSegmentSize())
	marks.next = end
}

// measureDisk sets or lifts the ceiling, so that output alone does not fill a disk.
func (o *Log) measureDisk() {
	printed := o.position().Total()
	if o.kept() < minOutput || printed-o.measured < minSegment {
		return
	}
	o.measured = printed
	disk := diskspace.Measure(o.dir())
	mayGrow := o.kept() < disk.Wants(outputShare).Bytes && disk.Has(diskspace.ShareMargin())
	switch {
	case disk.Has(diskspace.OutputMargin()):
		o.ceiling = 0
	case o.ceiling == 0 && !mayGrow && !o.awaitDisk(diskspace.OutputMargin()):
		o.ceiling = min(o.kept(), o.limit)
	}
}

// awaitDisk reports whether a margin has come free, as when old directories are evicted. It unlocks mu meanwhile.
func (o *Log) awaitDisk(margin diskspace.Margin) bool {
	if time.Since(o.waitedOnDisk) > diskWaitEvery {
		o.waitedOnDisk = time.Now()
	}
	giveUp := o.waitedOnDisk.Add(diskWait)
	o.mu.Unlock()
	defer o.mu.Lock()
	for time.Now().Before(giveUp) {
		time.Sleep(diskPoll)
		if diskspace.Measure(o.dir()).Has(margin) {
			return true
		}
	}
	return false
}

// makeRoom drops segments of the stream that holds more, so that a flood on stdout cannot
// push out the few lines on stderr that explain it. It drops none that a follower has yet to read.
func (o *Log) makeRoom(n int64) {
	for o.kept()+n > cmp.Or(o.ceiling, o.limit) {
		s := &o.streams[stdoutStream]
		if o.streams[stderrStream].kept > s.kept {
			s = &o.streams[stderrStream]
		}
		i, ok := s.nextToDrop()
		if !ok {
			return
		}
		expiry, unread := o.unreadUntil(s.stream, s.segments[i].end())
		switch {
		case unread && o.draining:
			return
		case unread:
			o.awaitFollowers(expiry)
		case o.kept()+n <= o.limit:
			o.err = cmp.Or(o.err, errDiskShort)
			s.drop(i)
		default:
			s.drop(i)
		}
	}
}

// Watch has onGrowth called once, as soon as the streams together pass seen bytes.
func (o *Log) Watch(seen int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.watched = o.streams[stdoutStream].stored+o.streams[stderrStream].stored <= seen
	if !o.watched {
		o.onGrowth()
	}
}

// Progress returns how much has been printed, and whether a write is waiting for a follower.
func (o *Log) Progress() (printed Offsets, stalled bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.position(), o.stalled > 0
}

// Close closes the files. It returns the first error that lost output, in words for the task's owner.
func (o *Log) Close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = o.streams[markStream].close()
	err := cmp.Or(o.err, o.streams[stdoutStream].close(), o.streams[stderrStream].close())
	if diskspace.IsFull(err) {
		return errors.New("the host's disk was full")
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return failure.Err
	}
	return err
}

// Resume continues the segments that an earlier supervisor stored, so that restarts do not pile up
// small files. Call it only when an attempt is about to write: until then a retired supervisor may be writing.
func (o *Log) Resume() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.resumed {
		return nil
	}
	o.resumed = true
	files, err := listSegments(o.dir())
	if err != nil {
		return err
	}
	for stream := range o.streams {
		s := &o.streams[stream]
		for i := range files.starts[stream] {
			segment, err := files.segment(stream, i)
			if err != nil {
				return err
			}
			s.segments = append(s.segments, segment)
			s.kept += segment.size
			s.next = segment.end()
			s.stored = segment.end()
		}
	}
	// Failed writes can leave a mark past the stored bytes, or a part of a mark.
	lastMark, _, _, err := files.marksAround(math.MaxInt64, 0)
	o.streams[stdoutStream].next = max(o.streams[stdoutStream].next, lastMark.Stdout)
	o.streams[stderrStream].next = max(o.streams[stderrStream].next, lastMark.Stderr)
	o.streams[markStream].next = (o.streams[markStream].next + markSize - 1) / markSize * markSize
	o.streams[stdoutStream].reopen(o.segmentSize())
	o.streams[stderrStream].reopen(o.segmentSize())
	o.streams[markStream].reopen(o.markSegmentSize())
	if o.position().Stderr > lastMark.Stderr {
		// The next write, to whichever stream, begins with a mark.
		o.current = noStream
	}
	return err
}
