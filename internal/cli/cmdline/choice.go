package cmdline

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// choice is the value of a flag that takes fixed words.
type choice struct {
	valid []string
	// list means that it takes several, between commas or one at a time.
	list  bool
	shown string
	keep  func(word string)
}

// OneOf returns a flag value that takes one of the valid words. Its default is *into.
func OneOf[T ~string](into *T, valid ...T) pflag.Value {
	return &choice{valid: Strings(valid), shown: string(*into), keep: func(word string) { *into = T(word) }}
}

// SomeOf returns a flag value that takes any number of the valid words.
func SomeOf[T ~string](into *[]T, valid ...T) pflag.Value {
	return &choice{valid: Strings(valid), list: true, keep: func(word string) { *into = append(*into, T(word)) }}
}

func (c *choice) String() string { return c.shown }

func (c *choice) Type() string {
	if c.list {
		return "stringSlice"
	}
	return "string"
}

func (c *choice) Set(text string) error {
	words := []string{text}
	if c.list {
		words = strings.Split(text, ",")
	}
	for _, typed := range words {
		word, err := Choose(typed, c.valid)
		if err != nil {
			return err
		}
		c.keep(word)
	}
	c.shown = text
	return nil
}

// Choose reads one of a fixed set of words as a document does, in any letter case.
func Choose[T ~string](typed T, valid []T) (T, error) {
	if word := T(strings.ToLower(strings.TrimSpace(string(typed)))); slices.Contains(valid, word) {
		return word, nil
	}
	return "", errors.New(remedy(string(typed), Strings(valid)))
}

// Strings converts words to plain strings.
func Strings[T ~string](words []T) []string {
	list := make([]string, len(words))
	for i, word := range words {
		list[i] = string(word)
	}
	return list
}
