package output

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Escape spells out control characters, so that one user's text can neither
// forge lines nor drive another's terminal.
func Escape(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if strconv.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			b.WriteString(text[:size])
		} else {
			quoted := strconv.Quote(text[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return b.String()
}

// styling matches a tab, or a sequence that sets only colours and emphasis.
var styling = regexp.MustCompile("\t|\x1b\\[[0-9;]*m")

// QuoteTaskOutput is for a line of a task's output among Billet's own. It keeps its tabs and
// colours, but cannot move the cursor or leave a colour on.
func QuoteTaskOutput(line string) string {
	line = strings.TrimSuffix(line, "\r")
	var b strings.Builder
	done := 0
	reset := ""
	for _, at := range styling.FindAllStringIndex(line, -1) {
		b.WriteString(Escape(line[done:at[0]]) + line[at[0]:at[1]])
		done = at[1]
		if line[at[0]] != '\t' {
			reset = "\x1b[0m"
		}
	}
	return b.String() + Escape(line[done:]) + reset
}

// escapeJSON spells out what encoding/json lets through to a terminal: DEL, the C1
// controls and the bidirectional overrides. Those occur only in strings, so the value is the same.
func escapeJSON(data []byte) []byte {
	out := make([]byte, 0, len(data))
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		if r < '\x7f' || strconv.IsPrint(r) {
			out = append(out, data[:size]...)
		} else {
			for _, unit := range utf16.AppendRune(nil, r) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
		}
		data = data[size:]
	}
	return out
}
