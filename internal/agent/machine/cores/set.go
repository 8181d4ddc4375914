package cores

import (
	"slices"
	"strconv"
	"strings"
)

// Set is some logical CPUs, in ascending order.
type Set []int

// ParseSet reads the kernel's list format, such as "0-3,8". It skips what it cannot read.
func ParseSet(text string) (s Set) {
	for item := range strings.SplitSeq(strings.TrimSpace(text), ",") {
		first, last, isRange := strings.Cut(item, "-")
		if !isRange {
			last = first
		}
		from, fromErr := strconv.ParseUint(first, 10, 16)
		to, toErr := strconv.ParseUint(last, 10, 16)
		for cpu := from; fromErr == nil && toErr == nil && cpu <= to; cpu++ {
			s = append(s, int(cpu))
		}
	}
	return s.Plus(nil)
}

// String writes the set as ParseSet and the kernel read it.
func (s Set) String() string {
	items := make([]string, len(s))
	for i, cpu := range s {
		items[i] = strconv.Itoa(cpu)
	}
	return strings.Join(items, ",")
}

// Plus returns the CPUs that are in either set.
func (s Set) Plus(other Set) Set {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(s, other))))
}

// Minus returns the CPUs that are not in the other set.
func (s Set) Minus(other Set) Set {
	return slices.DeleteFunc(slices.Clone(s), func(cpu int) bool {
		_, found := slices.BinarySearch(other, cpu)
		return found
	})
}

// Within returns the CPUs that are in both sets.
func (s Set) Within(other Set) Set { return s.Minus(s.Minus(other)) }
