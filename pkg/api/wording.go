package api

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxQuoted keeps a message short whatever the input that it repeats.
const maxQuoted = 64

func clip(text string) string {
	if len(text) <= maxQuoted {
		return text
	}
	end := maxQuoted
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + "..."
}

func quote(text string) string { return strconv.Quote(clip(text)) }

// quoteUnlessWord quotes text that would be invisible, or run into its neighbours.
func quoteUnlessWord(text string) string {
	if text == "" || !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !visible(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// alternatives writes "a, b or c".
func alternatives[T ~string](names []T) string {
	var b strings.Builder
	for i, name := range names {
		switch i {
		case 0:
		case len(names) - 1:
			b.WriteString(" or ")
		default:
			b.WriteString(", ")
		}
		b.WriteString(string(name))
	}
	return b.String()
}

// nearest returns the name that typed is a slip for, or "" if none is close.
func nearest(typed string, names []string) string {
	if len(typed) > maxQuoted {
		return ""
	}
	typed = strings.ToLower(strings.TrimSpace(typed))
	best, least := "", len(typed)/4+2
	for _, name := range names {
		if max(len(typed)-len(name), len(name)-len(typed)) >= least {
			continue
		}
		if d := distance(typed, name); d < least {
			best, least = name, d
		}
	}
	return best
}

// distance counts the insertions, deletions, substitutions and swaps of
// neighbours that turn a into b.
func distance(a, b string) int {
	n := len(b) + 1
	rows := make([]int, 3*n)
	older, previous, current := rows[:n], rows[n:2*n], rows[2*n:]
	for j := range previous {
		previous[j] = j
	}
	for i := range len(a) {
		current[0] = i + 1
		for j := range len(b) {
			cost := 1
			if a[i] == b[j] {
				cost = 0
			}
			current[j+1] = min(previous[j]+cost, previous[j+1]+1, current[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				current[j+1] = min(current[j+1], older[j-1]+1)
			}
		}
		older, previous, current = previous, current, older
	}
	return previous[len(b)]
}
