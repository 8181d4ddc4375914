// Package phrase words the small things that several programs say.
package phrase

import (
	"fmt"
	"slices"
	"strings"
)

// Counted writes a number and a noun whose plural ends in s.
func Counted(n int, noun string) string { return fmt.Sprintf("%d %s", n, Plural(n, noun)) }

// Plural returns the form of a noun that follows the number n. The plural must end in s.
func Plural(n int, noun string) string {
	if n == 1 {
		return noun
	}
	return noun + "s"
}

// Command shows an argument vector as a shell would take it.
func Command(argv []string) string {
	words := slices.Clone(argv)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, " \t\n'\"\\$`&|;<>()[]{}*?!#~") {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
