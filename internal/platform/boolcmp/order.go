// Package boolcmp compares booleans, which package cmp does not.
package boolcmp

// FalseFirst is a comparison that puts false before true.
func FalseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// TrueFirst is a comparison that puts true before false.
func TrueFirst(a, b bool) int { return FalseFirst(b, a) }
