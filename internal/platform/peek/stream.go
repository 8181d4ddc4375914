package peek

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"
)

// Stream is a reader that is consumed only as far as its user says, and that can start again.
// One goroutine at a time may use it.
type Stream struct {
	source source
	// view is what Peek last returned, less what has been consumed since. It lies in buf, and the next will in spare.
	buf, spare, view []byte
	piped            bool
	// offset is the position of the next byte, and taken how much of the source has been consumed.
	// After Rewind, the bytes between them come from the spool.
	offset, taken int64
	// spool is a nameless file with all that was taken, unless lost says why not.
	spool *os.File
	keep  int64
	lost  error
}

// New returns a stream that can be rewound until more than keep bytes are consumed, or always for a regular file.
func New(r io.Reader, keep int64) *Stream {
	s := &Stream{source: open(r), keep: keep}
	_, isFile := r.(*os.File)
	_, isRegular := s.source.(*regular)
	s.piped = isFile && !isRegular
	return s
}

// Piped reports whether the stream may come from another process, and so end because that was killed.
func (s *Stream) Piped() bool { return s.piped }

// Peek returns up to limit of the next bytes without waiting, and reports whether the stream ends after them.
// They are valid until the next Peek, which fails unless it finds them again. So the limit must cover them.
func (s *Stream) Peek(limit int) (data []byte, last bool, err error) {
	s.spare = slices.Grow(s.spare[:0], limit)[:limit]
	var n int
	if s.replaying() {
		n, err = s.spool.ReadAt(s.spare[:min(int64(limit), s.taken-s.offset)], s.offset)
	} else {
		n, last, err = s.source.peek(s.spare)
	}
	if !bytes.HasPrefix(s.spare[:n], s.view) {
		return nil, false, cmp.Or(err, errShared)
	}
	s.buf, s.spare = s.spare, s.buf
	s.view = s.buf[:n]
	return s.view, last, err
}

func (s *Stream) replaying() bool { return s.offset < s.taken }

// Offset returns how many bytes have been consumed since the start, or since Rewind.
func (s *Stream) Offset() int64 { return s.offset }

// ConsumeTo moves on to an offset, within what has been peeked at. It ignores one that is behind.
func (s *Stream) ConsumeTo(offset int64) error {
	n := offset - s.offset
	if n <= 0 {
		return nil
	}
	if n > int64(len(s.view)) {
		return errShared
	}
	data := s.view[:n]
	s.view = s.view[n:]
	if !s.replaying() {
		if err := s.source.consume(data); err != nil {
			s.lost = err
			return err
		}
		s.taken = offset
		s.save(data)
	}
	s.offset = offset
	return nil
}

// save adds to the spool what has just been taken.
func (s *Stream) save(data []byte) {
	if _, isFile := s.source.(*regular); isFile || s.lost != nil {
		return
	}
	if s.lost = s.appendToSpool(data); s.lost != nil {
		_ = s.spool.Close()
	}
}

func (s *Stream) appendToSpool(data []byte) (err error) {
	if s.keep == 0 {
		return errors.New("some of it has been read, and none is kept")
	}
	if s.taken > s.keep {
		return fmt.Errorf("more than %d MiB of it has been read, which is all that is kept", s.keep>>20)
	}
	if s.spool == nil {
		if s.spool, err = os.CreateTemp("", "billet-stdin-"); err != nil {
			return err
		}
		if err := os.Remove(s.spool.Name()); err != nil {
			return err
		}
	}
	_, err = s.spool.Write(data)
	return err
}

// Rewind goes back to the first byte, or says why it cannot.
func (s *Stream) Rewind() error {
	s.offset = 0
	s.view = nil
	if file, ok := s.source.(*regular); ok {
		s.taken = 0
		return errors.Join(s.lost, file.rewind())
	}
	return s.lost
}

// Stuck reports whether Await cannot tell of more data until some is consumed.
func (s *Stream) Stuck() bool { return s.replaying() || s.source.stuck(len(s.view)) }

// Await reports whether Peek has more data or an end to tell of, within a time and before ctx ends.
func (s *Stream) Await(ctx context.Context, within time.Duration) bool {
	return s.source.await(ctx, within)
}

// Close frees what the stream holds. It leaves the reader open.
func (s *Stream) Close() {
	s.source.close()
	_ = s.spool.Close()
}
