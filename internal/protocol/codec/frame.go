package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"sync"
)

var frames = sync.Pool{New: func() any { return new([]byte) }}

// WriteFrame writes one of Billet's own types in one call: a 32-bit length, and then MessagePack.
func WriteFrame(w io.Writer, v any) error {
	return Lend(v, func(body []byte) error {
		frame := frames.Get().(*[]byte)
		*frame = append(binary.BigEndian.AppendUint32((*frame)[:0], uint32(len(body))), body...)
		if len(body) <= maxPooled {
			defer frames.Put(frame)
		}
		_, err := w.Write(*frame)
		return err
	})
}

// ReadFrame decodes the next frame into v, and leaves its MessagePack in body. The error
// is io.EOF only where r ends between two frames.
func ReadFrame(r io.Reader, body *bytes.Buffer, v any) error {
	var size [4]byte
	if _, err := io.ReadFull(r, size[:]); err != nil {
		return err
	}
	// The buffer grows with what arrives, not with what the length claims.
	body.Reset()
	_, err := io.CopyN(body, r, int64(binary.BigEndian.Uint32(size[:])))
	if err == nil {
		err = Unmarshal(body.Bytes(), v)
	}
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
