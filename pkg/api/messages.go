package api

import (
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/billet-sched/billet/internal/text/spelling"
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
	best, least := "", math.MaxInt
	for _, name := range names {
		if slips, likely := spelling.Slips(typed, name); likely && slips < least {
			best, least = name, slips
		}
	}
	return best
}
