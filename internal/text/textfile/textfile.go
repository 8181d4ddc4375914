// Package textfile reads text files whatever their byte-order mark and line ends, and finds
// Markdown fences that were pasted into them.
package textfile

import (
	"bytes"
	"errors"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns text as UTF-8 without a byte-order mark. UTF-16 needs its mark.
func Decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	if len(text) >= 2 && text[0] < utf8.RuneSelf && (text[0] == 0 || text[1] == 0) {
		return nil, errors.New("the text has zero bytes, like UTF-32 or UTF-16 without a byte-order mark: save it as UTF-8")
	}
	// The decoder replaces an incomplete last character.
	if replaced := []byte("\ufffd"); bytes.HasSuffix(text, replaced) && !bytes.HasSuffix(data, replaced) {
		return nil, errors.New("the text starts as UTF-16, but is cut short or mixed with another encoding: save it as UTF-8")
	}
	// Some tools add a mark to text that already has one.
	return bytes.TrimLeft(text, "\ufeff"), nil
}

// Read returns a file as UTF-8, without a byte-order mark, blank lines or white space
// around its lines. It is for files in which none of those has a meaning, such as keys.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	data, err = Decode(data)
	if err != nil {
		return nil, &os.PathError{Op: "decode", Path: path, Err: err}
	}
	var text []byte
	for line := range bytes.Lines(data) {
		line = bytes.TrimSpace(line)
		if len(line) > 0 {
			text = append(text, line...)
			text = append(text, '\n')
		}
	}
	return text, nil
}
