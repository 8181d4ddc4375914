package output

import (
	"errors"
	"io/fs"
	"math"
)

// ErrUnknownAttempt means that the data directory has no trace of a key.
var ErrUnknownAttempt = errors.New("no such attempt on this host")

// Offsets is a position in both streams. It counts every byte ever written,
// including those that have since been dropped.
type Offsets struct {
	Stdout int64 `json:"stdout"`
	Stderr int64 `json:"stderr"`
}

// Total is the number of bytes in both streams together.
func (o Offsets) Total() int64 { return o.Stdout + o.Stderr }

func (o Offsets) of(stream int) int64 { return [2]int64{o.Stdout, o.Stderr}[stream] }

func (o Offsets) furthest(p Offsets) Offsets {
	return Offsets{max(o.Stdout, p.Stdout), max(o.Stderr, p.Stderr)}
}

// Chunk is a run of one stream.
type Chunk struct {
	// Dropped is how many bytes are missing between the offset asked for and Data.
	Dropped int64
	Data    []byte
	// Next is the offset to ask for next.
	Next int64
}

// Page is the result of one read.
type Page struct {
	Stdout, Stderr Chunk
	// Runs is the order of writing: lengths of the two chunks' data in turn, beginning with stdout.
	Runs []int
	// Printed is how many bytes both streams together are known to have had.
	Printed int64
	// Done means that the attempt has ended and nothing follows these chunks.
	Done bool
	// Cut comes with Done, and says why more may be missing than Dropped has counted.
	Cut string
	// Stored is the sum of the offsets after each stream's last stored byte.
	Stored int64
}

// Next returns the position that follows o.
func (o Page) Next() Offsets { return Offsets{o.Stdout.Next, o.Stderr.Next} }

// MaxRuns is the most that Page.Runs has.
const MaxRuns = 2*maxMarks + 2

// maxMarks is how many changes of stream one read takes in.
const maxMarks = 1024

// Tail returns the position that the last n stored bytes of both streams together follow.
// It is the beginning if the output cannot be read.
func Tail(dir string, n int64) Offsets {
	for {
		at, err := findTail(dir, n)
		// A listed segment may just have been dropped.
		if !errors.Is(err, fs.ErrNotExist) {
			return at
		}
	}
}

func findTail(dir string, n int64) (Offsets, error) {
	files, err := listSegments(dir)
	if err != nil {
		return Offsets{}, err
	}
	ends, err := files.ends()
	if err != nil || ends.Total() <= n {
		return Offsets{}, err
	}
	skip := ends.Total() - n
	before, after, _, err := files.marksAround(skip, 1)
	if err != nil {
		return Offsets{}, err
	}
	next := append(after, ends.furthest(before))[0]
	stdout := min(next.Stdout, skip-before.Stderr)
	return Offsets{stdout, skip - stdout}, nil
}

// Read returns up to limit bytes of the log in dir, without waiting. printed is how much the streams
// are known to have had. Done in the result means only that nothing more is known.
func Read(dir string, from, printed Offsets, limit int) (Page, error) {
	for confirmed := false; ; {
		out, err := readOnce(dir, from, printed, limit)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			// A listed segment has just been dropped.
		case out.Stdout.Dropped+out.Stderr.Dropped > 0 && !confirmed:
			// A listing can miss a file that is made meanwhile, and yet have a later one.
			confirmed = true
		default:
			return out, err
		}
	}
}

// readOnce reads the streams' ends, then the marks, then the data, and lists the files anew for each.
// The writer stores data and marks in the order of writing. So this sees every mark
// that comes before those ends, and all the data that comes before those marks.
func readOnce(dir string, from, printed Offsets, limit int) (out Page, err error) {
	files, err := listSegments(dir)
	if err != nil {
		return out, err
	}
	ends, err := files.ends()
	if err != nil {
		return out, err
	}
	files, err = listSegments(dir)
	if err != nil {
		return out, err
	}
	lastMark, path, more, err := files.marksAround(from.Total(), maxMarks)
	if err != nil {
		return out, err
	}
	if len(path) > 0 {
		lastMark = path[len(path)-1]
		files, err = listSegments(dir)
		if err != nil {
			return out, err
		}
	}
	last := ends.furthest(printed).furthest(lastMark)
	if !more {
		path = append(path, last)
	}
	out, err = files.readAlong(from, path, int64(limit))
	if err != nil {
		return out, err
	}
	out.Printed = last.Total()
	out.Stored = ends.Total()
	out.Done = !more && out.Next().furthest(last) == out.Next()
	return out, nil
}

// readAlong reads from a position through those of a path, until it has limit bytes or a stream
// leaves its segment. So each chunk's data is contiguous.
func (l listing) readAlong(from Offsets, path []Offsets, limit int64) (out Page, err error) {
	var cursors [2]cursor
	for stream := range cursors {
		cursors[stream], err = l.cursorAt(stream, from.of(stream))
		if err != nil {
			return out, err
		}
	}
walk:
	for _, to := range path {
		for stream := range cursors {
			n := cursors[stream].advance(to.of(stream), limit)
			limit -= n
			out.addRun(stream, int(n))
			if cursors[stream].Next < to.of(stream) {
				break walk
			}
		}
	}
	for stream := range cursors {
		c := &cursors[stream]
		if c.taken == 0 {
			continue
		}
		c.Data, err = l.read(stream, c.segment, c.Next-c.taken, c.taken)
		if err != nil {
			return out, err
		}
	}
	out.Stdout = cursors[stdoutStream].Chunk
	out.Stderr = cursors[stderrStream].Chunk
	return out, nil
}

func (o *Page) addRun(stream, n int) {
	if n == 0 {
		return
	}
	for len(o.Runs) == 0 || (len(o.Runs)-1)%2 != stream {
		o.Runs = append(o.Runs, 0)
	}
	o.Runs[len(o.Runs)-1] += n
}

// cursor moves through one stream: over a gap, if there is one, and then through one segment.
type cursor struct {
	Chunk
	segment segment
	taken   int64
}

func (l listing) cursorAt(stream int, offset int64) (cursor, error) {
	s, found, err := l.firstFrom(stream, offset)
	if !found {
		// Whatever was printed past the offset is lost.
		s = segment{start: math.MaxInt64}
	}
	return cursor{Chunk: Chunk{Next: offset}, segment: s}, err
}

// advance moves towards an offset, and returns how many bytes it took, which is at most limit.
func (c *cursor) advance(to, limit int64) int64 {
	gap := max(0, min(to, c.segment.start)-c.Next)
	c.Dropped += gap
	c.Next += gap
	n := max(0, min(min(to, c.segment.end())-c.Next, limit))
	c.taken += n
	c.Next += n
	return n
}
