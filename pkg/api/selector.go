package api

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Selector maps the name of a host label to what its value must satisfy.
type Selector map[string]Requirement

// Requirement tests one label. Every clause that is set must hold.
type Requirement struct {
	// In lists the acceptable values.
	//schema:one-or-more
	In []string `json:"in,omitempty"`
	// Not lists values to avoid. A host without the label passes.
	//schema:one-or-more
	Not []string `json:"not,omitempty"`
	// Exists demands that the label be present, or absent.
	Exists *bool `json:"exists,omitempty"`
	// GT demands that the label be a number above this.
	GT *float64 `json:"gt,omitempty"`
	// GTE demands that the label be a number of at least this.
	GTE *float64 `json:"gte,omitempty"`
	// LT demands that the label be a number below this.
	LT *float64 `json:"lt,omitempty"`
	// LTE demands that the label be a number of at most this.
	LTE *float64 `json:"lte,omitempty"`
}

func (Requirement) fieldOptions() optionsByName {
	return optionsByName{
		"in":  {read: reads((*decoder).acceptable)},
		"not": {read: reads((*decoder).oneOrMore)},
	}
}

// Matches reports whether a host's label satisfies r. A comparison fails on a
// label that is absent or is not a finite decimal number.
func (r Requirement) Matches(value string, present bool) bool {
	switch {
	case r.Exists != nil && *r.Exists != present:
		return false
	case !present:
		return len(r.In) == 0 && !r.compares()
	case len(r.In) > 0 && !slices.Contains(r.In, value), slices.Contains(r.Not, value):
		return false
	case !r.compares():
		return true
	}
	n, ok := parseFinite(value)
	return ok && (r.GT == nil || n > *r.GT) && (r.GTE == nil || n >= *r.GTE) &&
		(r.LT == nil || n < *r.LT) && (r.LTE == nil || n <= *r.LTE)
}

func (r Requirement) compares() bool {
	return r.GT != nil || r.GTE != nil || r.LT != nil || r.LTE != nil
}

func (r Requirement) bounds() [4]*float64 { return [...]*float64{r.GT, r.GTE, r.LT, r.LTE} }

// String puts r in words that can follow a label's name, such as "A10 or T4",
// "not T4", "present" or ">= 16 and < 80".
func (r Requirement) String() string {
	var clauses []string
	switch {
	case r.Exists == nil:
	case *r.Exists:
		clauses = append(clauses, "present")
	default:
		clauses = append(clauses, "absent")
	}
	if len(r.In) > 0 {
		values := make([]string, len(r.In))
		for i, value := range r.In {
			values[i] = quoteUnlessWord(value)
		}
		clauses = append(clauses, strings.Join(values, " or "))
	}
	for _, value := range r.Not {
		clauses = append(clauses, "not "+quoteUnlessWord(value))
	}
	operators := [...]string{"> ", ">= ", "< ", "<= "}
	for i, bound := range r.bounds() {
		if bound != nil {
			clauses = append(clauses, operators[i]+strconv.FormatFloat(*bound, 'f', -1, 64))
		}
	}
	if len(clauses) == 0 {
		return "anything"
	}
	return strings.Join(clauses, " and ")
}

// check refuses a requirement that has no clauses, or that no label can satisfy.
func (r Requirement) check() error {
	if len(r.In) == 0 && len(r.Not) == 0 && r.Exists == nil && !r.compares() {
		return errors.New("empty requirement: give a value, a list of values, or clauses such as {exists: true}")
	}
	for _, bound := range r.bounds() {
		if bound != nil && (math.IsNaN(*bound) || math.IsInf(*bound, 0)) {
			return errors.New("compare with a finite number")
		}
	}
	if !r.satisfiable() {
		return errors.New("no label can be " + clip(r.String()) + ": remove or change a clause")
	}
	return nil
}

func (r Requirement) satisfiable() bool {
	if r.Exists != nil && !*r.Exists {
		return r.Matches("", false)
	}
	if len(r.In) > 0 {
		// Matches would search both lists for each value, which long lists make quadratic.
		avoided := sortedSet(r.Not)
		bounds := Requirement{GT: r.GT, GTE: r.GTE, LT: r.LT, LTE: r.LTE}
		return slices.ContainsFunc(r.In, func(value string) bool {
			_, found := slices.BinarySearch(avoided, value)
			return !found && bounds.Matches(value, true)
		})
	}
	below := func(low, high *float64) bool { return low == nil || high == nil || *low < *high }
	return below(r.GT, r.LT) && below(r.GT, r.LTE) && below(r.GTE, r.LT) &&
		(r.GTE == nil || r.LTE == nil || *r.GTE <= *r.LTE)
}
