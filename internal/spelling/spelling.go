// Package spelling finds the name that a slip was meant to be.
package spelling

import "strings"

const (
	// maxTyped bounds the work. Nobody types a longer name.
	maxTyped = 128
	// minShortened is the shortest text that counts as the start of a name.
	minShortened = 3
)

// MaxSlips is the greatest Distance at which a name is likely to be what typed was meant
// to be. Two slips turn a short word into another word, as "restart" into "restore".
func MaxSlips(typed string) int { return max(1, len(typed)/4) }

// Nearest returns the first of the names that are closest to typed, or "" if none is
// close. Letter case does not count. The start of a name, or the end of a path, is one slip away.
func Nearest(typed string, names []string) string {
	if typed = strings.ToLower(strings.TrimSpace(typed)); len(typed) > maxTyped {
		return ""
	}
	// Two letters of what was typed must be left.
	best, least := "", min(MaxSlips(typed)+1, len(typed)-1)
	for _, name := range names {
		slips, lower := least, strings.ToLower(name)
		switch {
		case lower == typed:
			return name
		case len(typed) >= minShortened && strings.HasPrefix(lower, typed), strings.HasSuffix(lower, "/"+typed):
			slips = 1
		case max(len(typed)-len(lower), len(lower)-len(typed)) < least:
			slips = Distance(typed, lower)
		}
		if slips < least {
			best, least = name, slips
		}
	}
	return best
}

// Alternatives writes "a, b or c".
func Alternatives(names []string) string {
	last := len(names) - 1
	if last < 1 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:last], ", ") + " or " + names[last]
}

// Distance counts the insertions, deletions, substitutions and swaps of
// neighbours that turn a into b.
func Distance(a, b string) int {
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
