package stdio

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"
)

// maxHeld is the most that a pipe or a terminal can hold.
const maxHeld = 1 << 20

// Copier copies what a process prints to a pipe or a terminal.
type Copier struct {
	from *os.File
	done chan struct{}
}

// Copy copies from a file that does not block until that ends, and then closes to.
func Copy(to io.WriteCloser, from *os.File) *Copier {
	c := &Copier{from: from, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		defer to.Close()
		// The wrappers keep io.Copy from splicing, which would lose what is in transit at the deadline.
		_, err := io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from})
		if errors.Is(err, os.ErrDeadlineExceeded) {
			_, _ = io.CopyN(struct{ io.Writer }{to}, held{from}, maxHeld)
		}
	}()
	return c
}

// Finish copies what the file holds, without waiting for its writers, and closes it. It does nothing on nil.
func (c *Copier) Finish() {
	if c == nil {
		return
	}
	_ = c.from.SetReadDeadline(time.Now())
	<-c.done
	_ = c.from.Close()
}

// held reads what a file has now, whatever its deadline.
type held struct{ file *os.File }

func (h held) Read(p []byte) (n int, _ error) {
	control(h.file, func(fd int) { n, _ = syscall.Read(fd, p) })
	if n <= 0 {
		return 0, io.EOF
	}
	return n, nil
}
