package api

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// What editors, shells and word processors do to a file is undone here, or named.

// asUTF8 drops byte-order marks, and converts UTF-16, which is what Windows PowerShell's > writes.
// Without a mark, UTF-16 shows in the zero byte of its first character, which any document has in ASCII.
func asUTF8(data []byte) ([]byte, error) {
	var order binary.ByteOrder
	switch head := string(data[:min(len(data), 4)]); {
	case len(head) < 2:
	case head == "\xff\xfe\x00\x00", head == "\x00\x00\xfe\xff":
		return nil, unreadable(position{}, "the text is UTF-32: save it as UTF-8")
	case head[:2] == "\xff\xfe", 0 < head[0] && head[0] < utf8.RuneSelf && head[1] == 0:
		order = binary.LittleEndian
	case head[:2] == "\xfe\xff", 0 < head[1] && head[1] < utf8.RuneSelf && head[0] == 0:
		order = binary.BigEndian
	}
	if order != nil {
		var ok bool
		if data, ok = fromUTF16(data, order); !ok {
			return nil, unreadable(position{}, "the text starts as UTF-16, but is cut short or mixed with another encoding: save it as UTF-8")
		}
	}
	return bytes.TrimLeft(data, "\ufeff"), nil
}

func fromUTF16(data []byte, order binary.ByteOrder) (text []byte, ok bool) {
	text = make([]byte, 0, len(data)/2)
	for ; len(data) >= 2; data = data[2:] {
		r := rune(order.Uint16(data))
		if utf16.IsSurrogate(r) {
			if data = data[2:]; len(data) < 2 {
				return nil, false
			}
			if r = utf16.DecodeRune(r, rune(order.Uint16(data))); r == utf8.RuneError {
				return nil, false
			}
		}
		text = utf8.AppendRune(text, r)
	}
	// A shell or a tool such as echo may have added its own line end.
	return text, len(data) == 0 || data[0] == '\n'
}

const (
	noBreakSpaces = "\u00a0\u2007\u202f"
	zeroWidth     = "\u200b\u2060\ufeff"
	curlyQuotes   = "‘’‚“”„"
)

func blank(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(zeroWidth, r) }

// lookalike describes a character that passes for syntax, or for nothing, with its remedy.
func lookalike(r rune) string {
	switch {
	case r < utf8.RuneSelf:
		return ""
	case strings.ContainsRune(noBreakSpaces, r):
		return fmt.Sprintf("a no-break space (%U): type a plain space", r)
	case strings.ContainsRune(curlyQuotes, r):
		return fmt.Sprintf(`a curly quote (%U): type a straight one`, r)
	case blank(r):
		return fmt.Sprintf("an invisible character (%U): delete it", r)
	}
	return ""
}

// misleading describes the lookalike in unquoted YAML that would silently become part of the text.
// Within the text, only a no-break space is one: the rest are ordinary writing there.
func misleading(text string) string {
	first, _ := utf8.DecodeRuneInString(text)
	if what := lookalike(first); what != "" {
		return what
	}
	if last, _ := utf8.DecodeLastRuneInString(text); blank(last) {
		return lookalike(last)
	}
	for _, r := range text {
		if r >= utf8.RuneSelf && strings.ContainsRune(noBreakSpaces, r) {
			return lookalike(r)
		}
	}
	return ""
}

// lookalikeBefore is a hint for a syntax error, which a parser may notice some lines after its cause.
func lookalikeBefore(data []byte, line int32) string {
	var last rune
	var lastLine int32
	for at := int32(1); len(data) > 0 && at <= line; {
		r, size := utf8.DecodeRune(data)
		if r == '\n' {
			at++
		} else if r >= utf8.RuneSelf && at != lastLine && (blank(r) || strings.ContainsRune(curlyQuotes, r)) {
			last, lastLine = r, at
		}
		data = data[size:]
	}
	if lastLine == 0 {
		return ""
	}
	return fmt.Sprintf("; line %d has %s", lastLine, lookalike(last))
}
