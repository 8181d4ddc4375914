// Package textfile undoes what editors, shells and pasting do to a small text file.
package textfile

import (
	"bytes"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns a file as UTF-8, without a byte-order mark, blank lines or white space
// around its lines. It is for files in which none of those has a meaning, such as keys.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, &os.PathError{Op: "decode", Path: path, Err: err}
	}
	var text []byte
	for line := range bytes.Lines(data) {
		if line = bytes.TrimSpace(line); len(line) > 0 {
			text = append(text, line...)
			text = append(text, '\n')
		}
	}
	return text, nil
}
