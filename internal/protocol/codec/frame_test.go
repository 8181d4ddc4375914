package codec

import (
	"bytes"
	"errors"
	"io"
	"testing"
)

func TestOnlyAnEndBetweenFramesIsEOF(t *testing.T) {
	var file bytes.Buffer
	if err := WriteFrame(&file, "ab"); err != nil || file.String() != "\x00\x00\x00\x03\xa2ab" {
		t.Fatalf("wrote %q, %v", file.String(), err)
	}
	for size := range file.Len() + 1 {
		want := io.ErrUnexpectedEOF
		switch size {
		case 0:
			want = io.EOF
		case file.Len():
			want = nil
		}
		var got string
		if err := ReadFrame(bytes.NewReader(file.Bytes()[:size]), new(bytes.Buffer), &got); !errors.Is(err, want) || err == nil && got != "ab" {
			t.Errorf("%d bytes gave %q, %v; want %v", size, got, err, want)
		}
	}
}
