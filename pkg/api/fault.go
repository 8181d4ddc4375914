package api

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Fault is one thing wrong with a document. It never repeats the value of an
// environment variable, so it is safe to publish.
type Fault struct {
	// File is empty for a message or a value built in Go.
	File string `json:"file,omitempty"`
	// Line and Column count from 1, and are 0 where the input has no lines.
	Line   int `json:"line,omitempty"`
	Column int `json:"column,omitempty"`
	// Field is a path such as tasks[0].resources.memory, or empty for the whole document.
	Field   string `json:"field,omitempty"`
	Message string `json:"message"`
}

// String writes "file:line:column: field: message", less the parts that f lacks.
func (f Fault) String() string {
	place := f.File
	if f.Line > 0 {
		place = strings.TrimPrefix(fmt.Sprintf("%s:%d:%d", f.File, f.Line, f.Column), ":")
	}
	parts := slices.DeleteFunc([]string{place, f.Field, f.Message}, func(part string) bool { return part == "" })
	return strings.Join(parts, ": ")
}

// Faults is the error that reading and validation return: everything that is
// wrong, in the order of the input. The search stops past 50, and a last entry says so.
type Faults []Fault

// A refusal must cost less than an acceptance, so the search for faults is bounded.
const (
	maxFaults = 50
	// Once a message has had maxMessageFaults, each further document gives only its first.
	maxMessageFaults = 500
)

// Error writes one fault a line.
func (f Faults) Error() string {
	lines := make([]string, len(f))
	for i, fault := range f {
		lines[i] = fault.String()
	}
	return strings.Join(lines, "\n")
}

func faultAt(at position, field, message string) Fault {
	if at.line == 0 {
		return Fault{Field: field, Message: message}
	}
	return Fault{Line: int(at.line), Column: int(at.column), Field: field, Message: message}
}

// unreadable is for a fault that stops the input from becoming a tree.
func unreadable(at position, message string) error { return Faults{faultAt(at, "", message)} }

// step leads into a list by index or, where that is negative, into a map by name.
type step struct {
	name  string
	index int
}

func fieldPath(path []step) string {
	var b strings.Builder
	for i, s := range path {
		if s.index >= 0 {
			b.WriteString("[" + strconv.Itoa(s.index) + "]")
			continue
		}
		if i > 0 {
			b.WriteByte('.')
			if path[i-1].name == "env" {
				s.name = envNameShown(s.name)
			}
		}
		b.WriteString(quoteUnlessWord(clip(s.name)))
	}
	return b.String()
}

// pathHash stands for a path, by FNV-1a, so that looking one up
// allocates nothing. A collision can only hide a fault of a document that has others.
type pathHash uint64

const rootHash pathHash = 14695981039346656037

func (h pathHash) then(s step) pathHash {
	const prime = 1099511628211
	for i := range len(s.name) {
		h = (h ^ pathHash(s.name[i])) * prime
	}
	return (h ^ pathHash(s.index)) * prime
}

// report gathers a document's faults over two passes: decoding, which knows
// positions, and validation, which knows only paths. The path is a stack that
// becomes text only for a fault, so that a valid document costs little.
type report struct {
	path  []step
	found []placedFault
	// limit is how many faults are shown.
	limit int
	// room is how many more faults this pass may keep. Each pass has its own,
	// as either may find the ones that come first in the file.
	room  int
	total int
}

func newReport(limit int) report { return report{path: make([]step, 0, 6), limit: limit, room: limit} }

// full reports whether this pass has found more than it can show. Every loop over the input then stops.
func (r *report) full() bool { return r.room < 0 }

type placedFault struct {
	at position
	Fault
}

func (r *report) enter(name string) { r.path = append(r.path, step{name, -1}) }
func (r *report) enterItem(i int)   { r.path = append(r.path, step{index: i}) }
func (r *report) leave()            { r.path = r.path[:len(r.path)-1] }

func (r *report) add(at position, format string, args ...any) {
	r.total++
	r.room--
	if r.full() {
		return
	}
	fault := faultAt(at, fieldPath(r.path), fmt.Sprintf(format, args...))
	r.found = append(r.found, placedFault{at, fault})
}

func (r *report) err() error {
	if r.total == 0 {
		return nil
	}
	slices.SortStableFunc(r.found, func(a, b placedFault) int {
		return cmp.Or(cmp.Compare(a.at.line, b.at.line), cmp.Compare(a.at.column, b.at.column))
	})
	var faults Faults
	for _, f := range r.found[:min(len(r.found), r.limit)] {
		faults = append(faults, f.Fault)
	}
	if r.total > len(faults) {
		faults = append(faults, Fault{Message: "and more"})
	}
	return faults
}
