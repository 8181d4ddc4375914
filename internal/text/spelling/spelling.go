// Package spelling suggests the name that a misspelled one was meant to be.
package spelling

import (
	"math"
	"strings"
)

const (
	// maxTyped bounds the work. Nobody types a longer name.
	maxTyped = 128
	// minShortened is the shortest text that counts as the start of a name, or as a misspelling of one.
	minShortened = 3
)

// Nearest returns the first of the names that are closest to typed, or "" if none is
// close. Letter case does not count. The start of a name, or the end of a path, counts as one edit.
func Nearest(typed string, names []string) string {
	typed = strings.ToLower(strings.TrimSpace(typed))
	if len(typed) > maxTyped {
		return ""
	}
	best := ""
	least := math.MaxInt
	for _, name := range names {
		lower := strings.ToLower(name)
		if lower == typed {
			return name
		}
		edits, likely := Misspelling(typed, lower)
		if len(typed) >= minShortened && strings.HasPrefix(lower, typed) || strings.HasSuffix(lower, "/"+typed) {
			edits = 1
			likely = true
		}
		if likely && edits < least {
			best = name
			least = edits
		}
	}
	return best
}

// Misspelling returns the Distance from typed to name, and whether that is a likely mistake:
// one edit in every four letters, or two in a word of six that begins and ends as it should.
// More would turn a word into another word, as "restart" into "restore".
func Misspelling(typed, name string) (edits int, likely bool) {
	if len(typed) < minShortened || name == "" {
		return 0, typed == name
	}
	most := max(1, len(typed)/4)
	if len(typed) >= 6 && typed[0] == name[0] && typed[len(typed)-1] == name[len(name)-1] {
		most = max(2, most)
	}
	if max(len(typed)-len(name), len(name)-len(typed)) > most {
		return 0, false
	}
	edits = Distance(typed, name)
	return edits, edits <= most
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
	older := rows[:n]
	previous := rows[n : 2*n]
	current := rows[2*n:]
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
