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
	texts := make([]string, len(names))
	for i, name := range names {
		texts[i] = string(name)
	}
	return spelling.Alternatives(texts)
}

// nearest returns the name that typed is a misspelling of, or "" if none is close.
func nearest(typed string, names []string) string {
	if len(typed) > maxQuoted {
		return ""
	}
	typed = strings.ToLower(strings.TrimSpace(typed))
	best := ""
	least := math.MaxInt
	for _, name := range names {
		if edits, likely := spelling.Misspelling(typed, name); likely && edits < least {
			best = name
			least = edits
		}
	}
	return best
}
