package peek

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"
)

// regular is a file whose offset stays behind what has been peeked at.
type regular struct {
	file *os.File
	// opened describes the file as it was at first, when its offset was start.
	opened        fs.FileInfo
	start, offset int64
	// shared means that another process has moved the file's offset.
	shared bool
}

func openRegular(file *os.File, info fs.FileInfo) source {
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return &regular{file: file, opened: info, start: start, offset: start}
}

func (r *regular) peek(buf []byte) (int, bool, error) {
	n, err := r.file.ReadAt(buf, r.offset)
	if errors.Is(err, io.EOF) {
		return n, true, nil
	}
	return n, false, err
}

func (r *regular) consume(data []byte) error { return r.moveTo(r.offset + int64(len(data))) }

// moveTo leaves the file's offset alone once another process has moved it. To put it back would have that process read lines twice.
func (r *regular) moveTo(offset int64) error {
	now, err := r.file.Seek(0, io.SeekCurrent)
	r.shared = r.shared || now != r.offset
	r.offset = offset
	if err != nil || r.shared {
		return err
	}
	_, err = r.file.Seek(offset, io.SeekStart)
	return err
}

func (r *regular) rewind() error {
	now, err := r.file.Stat()
	if err != nil {
		return err
	}
	if r.offset == r.start {
		return nil
	}
	if now.Size() != r.opened.Size() || !now.ModTime().Equal(r.opened.ModTime()) {
		return errors.New("the file has changed")
	}
	return r.moveTo(r.start)
}

func (*regular) await(context.Context, time.Duration) bool { return true }
func (*regular) stuck(int) bool                            { return true }
func (*regular) close()                                    {}
