package output

import (
	"cmp"
	"encoding/binary"
	"sort"
)

// A mark is the position in both streams at which the task went over from one to the other.
// It is stored before the bytes that follow it, as two big-endian 64-bit numbers. Between
// two marks only one stream advances, so the marks are the order of writing. Where marks
// are missing, stdout is taken to have come first.
const markSize = 16

func encodeMark(at Offsets) []byte {
	data := binary.BigEndian.AppendUint64(make([]byte, 0, markSize), uint64(at.Stdout))
	return binary.BigEndian.AppendUint64(data, uint64(at.Stderr))
}

func decodeMark(data []byte) Offsets {
	// The mask keeps a damaged mark from being negative.
	const mask = 1<<61 - 1
	return Offsets{int64(binary.BigEndian.Uint64(data) & mask), int64(binary.BigEndian.Uint64(data[8:]) & mask)}
}

// marksAround returns the last mark at or before a number of bytes of both streams together,
// and up to limit of those after it. With more, further marks may follow.
func (l listing) marksAround(total int64, limit int) (before Offsets, after []Offsets, more bool, err error) {
	for i := range l.starts[markStream] {
		s, err := l.segment(markStream, i)
		if err != nil {
			return before, nil, false, err
		}
		count := int(s.size / markSize)
		marks := func(first, n int) []Offsets {
			data, failure := l.read(markStream, s, s.start+int64(first)*markSize, int64(n)*markSize)
			err = cmp.Or(err, failure)
			found := make([]Offsets, n)
			for k := range len(data) / markSize {
				found[k] = decodeMark(data[k*markSize:])
			}
			return found
		}
		first := count
		if count > 0 && marks(count-1, 1)[0].Total() > total {
			first = sort.Search(count, func(k int) bool { return marks(k, 1)[0].Total() > total })
		}
		if first > 0 {
			before = marks(first-1, 1)[0]
		}
		if first < count {
			after = marks(first, min(limit, count-first))
		}
		if err != nil || first < count {
			return before, after, first+limit < count || i < len(l.starts[markStream])-1, err
		}
	}
	return before, nil, false, nil
}
