// Package peek reads a stream ahead without consuming it, so that a program can pass its standard
// input on and leave whatever was not wanted to the next reader.
package peek

import (
	"context"
	"errors"
	"io"
	"os"
	"time"
)

var errShared = errors.New("another process is reading or changing the same input")

// source is a stream from its first byte that has not been consumed.
type source interface {
	// peek fills buf with what there is now, and reports whether the stream ends after that.
	peek(buf []byte) (n int, last bool, err error)
	// consume moves past data, which peek has returned.
	consume(data []byte) error
	// await reports whether peek has news, within a time.
	await(ctx context.Context, within time.Duration) bool
	// stuck reports whether await cannot work until some of the held bytes are consumed.
	stuck(held int) bool
	close()
}

// open returns the source for a reader. Only files, pipes and sockets can be read without consuming them.
func open(r io.Reader) source {
	if file, ok := r.(*os.File); ok {
		if s := openFile(file); s != nil {
			return s
		}
	}
	return newBuffered(r)
}
