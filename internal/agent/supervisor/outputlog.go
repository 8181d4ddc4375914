package supervisor

import (
	"cmp"
	"errors"
	"io/fs"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/platform/wakeup"
)

const (
	// A segment, and so what is dropped at once, is an eighth of what is kept.
	segmentsPerLimit = 8
	// minSegment keeps a small output in one file, and minOrder its marks whole.
	minSegment = 256 << 10
	minOrder   = 64 << 10
	// diskWait is how long a task is held, at most once in diskWaitEvery, for room to be made on the disk.
	diskWait      = 2 * time.Second
	diskWaitEvery = time.Minute
	// minOutput is how much a log holds before it looks at the disk.
	minOutput = 1 << 20
)

// outputShare is how much output a log may keep even on a disk that is short.
var outputShare = diskspace.Margin{Percent: 2, Max: diskspace.Amount{Bytes: 16 << 20}}

var errDiskShort = errors.New("the host was short of disk space")

// outputLog stores the output of an attempt, under one limit for both streams. Past the
// limit it keeps the beginning and the end.
type outputLog struct {
	limit int64
	grew  func()
	// moved fires when a write that waits for a follower should look again.
	moved wakeup.Broadcast

	mu      sync.Mutex
	streams [3]streamLog
	// current is the stream that was written last.
	current          int
	watched, resumed bool
	// err is the first failure that cost output.
	err error

	// ceiling, unless zero, stands in for the limit while the disk is short.
	ceiling int64
	// measured is how much had been printed at the last look at the disk.
	measured     int64
	waitedOnDisk time.Time

	holds map[string]hold
	// stalled counts the writes that wait for a follower. Once draining, none does.
	stalled  int
	draining bool
}

func newOutputLog(dir string, limit int64, grew func()) *outputLog {
	o := &outputLog{limit: max(limit, segmentsPerLimit), grew: grew}
	for stream := range o.streams {
		o.streams[stream] = streamLog{dir: dir, stream: stream}
	}
	return o
}

func (o *outputLog) dir() string { return o.streams[stdoutStream].dir }

func (o *outputLog) kept() int64 { return o.streams[stdoutStream].kept + o.streams[stderrStream].kept }

func (o *outputLog) position() Offsets {
	return Offsets{o.streams[stdoutStream].next, o.streams[stderrStream].next}
}

// write waits for followers that lag. It never fails: a disk that stays full costs
// output, which readers see as dropped.
func (o *outputLog) write(stream int, data []byte) {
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
			o.grew()
		}
		if err == nil || diskspace.IsFull(err) && o.awaitDisk(fullMargin) {
			continue
		}
		o.err = cmp.Or(o.err, err)
		o.mark(stream)
		s.next += int64(len(data))
		return
	}
}

func (o *outputLog) segmentSize() int64 {
	return min(o.limit/segmentsPerLimit, max(minSegment, o.kept()/segmentsPerLimit))
}

// orderLimit is how much the marks may take, on top of the limit.
func (o *outputLog) orderLimit() int64 { return max(minOrder, cmp.Or(o.ceiling, o.limit)/4) }

// orderSegmentSize holds whole marks.
func (o *outputLog) orderSegmentSize() int64 {
	return o.orderLimit() / segmentsPerLimit / markSize * markSize
}

// mark records a change of stream. A mark that cannot be stored costs no output, only its order.
func (o *outputLog) mark(stream int) {
	if stream == o.current {
		return
	}
	o.current = stream
	if o.position().total() == 0 {
		return
	}
	marks := &o.streams[orderStream]
	if i, ok := marks.expendable(); ok && marks.kept+markSize > o.orderLimit() {
		marks.drop(i)
	}
	end := marks.next + markSize
	_, _ = marks.store(encodeMark(o.position()), o.orderSegmentSize())
	marks.next = end
}

// measureDisk sets or lifts the ceiling, so that output alone does not fill a disk.
func (o *outputLog) measureDisk() {
	printed := o.position().total()
	if o.kept() < minOutput || printed-o.measured < minSegment {
		return
	}
	o.measured = printed
	disk := diskspace.Measure(o.dir())
	mayGrow := o.kept() < disk.Wants(outputShare).Bytes && disk.Has(shareMargin)
	switch {
	case disk.Has(outputMargin):
		o.ceiling = 0
	case o.ceiling == 0 && !mayGrow && !o.awaitDisk(outputMargin):
		o.ceiling = min(o.kept(), o.limit)
	}
}

// awaitDisk reports whether a margin has come free, as when a Janitor is at work. It unlocks mu meanwhile.
func (o *outputLog) awaitDisk(margin diskspace.Margin) bool {
	if time.Since(o.waitedOnDisk) > diskWaitEvery {
		o.waitedOnDisk = time.Now()
	}
	giveUp := o.waitedOnDisk.Add(diskWait)
	o.mu.Unlock()
	defer o.mu.Lock()
	for time.Now().Before(giveUp) {
		time.Sleep(guardEvery / 4)
		if diskspace.Measure(o.dir()).Has(margin) {
			return true
		}
	}
	return false
}

// makeRoom drops segments of the stream that holds more, so that a flood on stdout cannot
// push out the few lines on stderr that explain it. It drops none that a follower has yet to read.
func (o *outputLog) makeRoom(n int64) {
	for o.kept()+n > cmp.Or(o.ceiling, o.limit) {
		s := &o.streams[stdoutStream]
		if o.streams[stderrStream].kept > s.kept {
			s = &o.streams[stderrStream]
		}
		i, ok := s.expendable()
		if !ok {
			return
		}
		lapse, held := o.heldUntil(s.stream, s.segments[i].end())
		switch {
		case held && o.draining:
			return
		case held:
			o.awaitFollowers(lapse)
		case o.kept()+n <= o.limit:
			o.err = cmp.Or(o.err, errDiskShort)
			s.drop(i)
		default:
			s.drop(i)
		}
	}
}

// watch has grew called once, as soon as the streams together pass seen bytes.
func (o *outputLog) watch(seen int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.watched = o.streams[stdoutStream].stored+o.streams[stderrStream].stored <= seen
	if !o.watched {
		o.grew()
	}
}

// progress returns how much has been printed, and whether the task waits for a follower.
func (o *outputLog) progress() (printed Offsets, stalled bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.position(), o.stalled > 0
}

// close returns the first error that cost output, in words for the task's owner.
func (o *outputLog) close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = o.streams[orderStream].close()
	err := cmp.Or(o.err, o.streams[stdoutStream].close(), o.streams[stderrStream].close())
	if diskspace.IsFull(err) {
		return errors.New("the host's disk was full")
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return failure.Err
	}
	return err
}
