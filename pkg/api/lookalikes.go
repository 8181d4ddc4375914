package api

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Word processors and web pages put in characters that look like syntax or like nothing.
// This file finds them, so that a fault can name them.

const (
	noBreakSpaces = "\u00a0\u2007\u202f"
	zeroWidth     = "\u200b\u2060\ufeff"
	curlyQuotes   = "‘’‚“”„"
)

func blank(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(zeroWidth, r) }

// lookalike describes such a character with its remedy, and returns "" for any other.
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

// misleading describes a lookalike that would silently become part of unquoted YAML text.
// In the middle of the text only a no-break space counts, since the others are ordinary writing there.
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
			last = r
			lastLine = at
		}
		data = data[size:]
	}
	if lastLine == 0 {
		return ""
	}
	return fmt.Sprintf("; line %d has %s", lastLine, lookalike(last))
}
