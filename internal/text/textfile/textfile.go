// Package textfile reads text files whatever their byte-order mark and line ends, and finds
// Markdown fences that were pasted into them.
package textfile

import (
	"bytes"
	"errors"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// Decode returns text as UTF-8 without a byte-order mark. UTF-16 needs its mark.
// The result may share memory with data.
func Decode(data []byte) (text []byte, err error) {
	text = data
	if bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff")) {
		text, err = fromUTF16(data)
		if err != nil {
			return nil, err
		}
	}
	// Some tools add a mark to text that already has one.
	text = bytes.TrimLeft(text, "\ufeff")
	if len(text) >= 2 && text[0] < utf8.RuneSelf && (text[0] == 0 || text[1] == 0) {
		return nil, errors.New("the text has zero bytes, like UTF-32 or UTF-16 without a byte-order mark: save it as UTF-8")
	}
	return text, nil
}

func fromUTF16(data []byte) ([]byte, error) {
	// A shell, or a tool such as echo, may have added a line end of one byte.
	if len(data)%2 == 1 {
		data = bytes.TrimSuffix(data, []byte("\n"))
	}
	text, err := unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM).NewDecoder().Bytes(data)
	if err != nil {
		return nil, err
	}
	// The library writes U+FFFD for what it cannot decode, which would silently change a command.
	given := bytes.Count(data, []byte("\xfd\xff")) + bytes.Count(data, []byte("\xff\xfd"))
	if bytes.Count(text, []byte("\ufffd")) > given {
		return nil, errors.New("the text starts as UTF-16, but is cut short or mixed with another encoding: save it as UTF-8")
	}
	return text, nil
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
