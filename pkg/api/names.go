package api

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

const (
	maxNameBytes    = 128
	maxPoolBytes    = 64
	maxServiceBytes = 64
)

// CheckHostID says why id cannot name a host.
func CheckHostID(id string) error {
	if id == "_" {
		return errors.New(`host id "_" stands for no host in subjects: choose another`)
	}
	if id == "." || id == ".." {
		return fmt.Errorf("host id %q cannot name the host's directory: choose another", id)
	}
	return checkToken("host id", id, maxNameBytes, "-_.", `ASCII letters, digits, "-", "_" and "."`)
}

// CheckPool says why name cannot name a pool.
func CheckPool(name string) error {
	return checkToken("pool name", name, maxPoolBytes, "-_", `ASCII letters, digits, "-" and "_"`)
}

// CheckClient says why name cannot name a client. Login names such as
// john.doe@corp pass.
func CheckClient(name string) error { return checkWord("client name", name, "*>=") }

func checkServiceName(name string) error { return checkPlainName("service name", name) }
func checkRoleName(name string) error    { return checkPlainName("role name", name) }

// checkPlainName admits names that are safe as arguments, in paths and in variables.
func checkPlainName(what, name string) error {
	if err := checkToken(what, name, maxServiceBytes, "-_.", `ASCII letters, digits, "-", "_" and "."`); err != nil {
		return err
	}
	if !alphanumeric(rune(name[0])) {
		return fmt.Errorf("%s %s starts with %q: start it with a letter or a digit", what, quote(name), name[:1])
	}
	return nil
}

// Planners lists the valid planners.
func Planners() []Planner {
	return []Planner{LeastTasks, FirstFit, UserDispersing, UserConcentrated, Pack}
}

// checkPlanner says why name is not among Planners.
func checkPlanner(name Planner) error { return checkChoice("planner", name, Planners()) }

func checkChoice[T ~string](what string, name T, valid []T) error {
	if slices.Contains(valid, name) {
		return nil
	}
	return fmt.Errorf("unknown %s %s: use %s", what, quote(string(name)), alternatives(valid))
}

// checkID is for task ids and contexts, which users type as arguments.
func checkID(what, id string) error {
	if strings.HasPrefix(id, "-") {
		return fmt.Errorf(`%s %s would read as a flag: start it with something other than "-"`, what, quote(id))
	}
	return checkWord(what, id, "")
}

func checkLength(what, name string, limit int) error {
	switch {
	case name == "":
		return fmt.Errorf("%s is empty: give it at least one character", what)
	case len(name) > limit:
		return fmt.Errorf("%s is %d bytes long: shorten it to %d", what, len(name), limit)
	}
	return nil
}

// checkToken admits ASCII letters, digits and the given punctuation.
func checkToken(what, name string, limit int, punctuation, allowed string) error {
	if err := checkLength(what, name, limit); err != nil {
		return err
	}
	for _, r := range name {
		if !alphanumeric(r) && !strings.ContainsRune(punctuation, r) {
			return fmt.Errorf("%s %s contains %q: use only %s", what, quote(name), string(r), allowed)
		}
	}
	return nil
}

// checkWord admits printable UTF-8 without white space or banned characters.
func checkWord(what, name, banned string) error {
	if err := checkLength(what, name, maxNameBytes); err != nil {
		return err
	}
	if banned == "" && printableASCII(name) {
		return nil
	}
	if !utf8.ValidString(name) {
		return fmt.Errorf("%s %s is not valid UTF-8: encode it as UTF-8", what, quote(name))
	}
	for _, r := range name {
		if !alphanumeric(r) && (!visible(r) || strings.ContainsRune(banned, r)) {
			return fmt.Errorf(`%s %s contains %q: remove it or use "-"`, what, quote(name), string(r))
		}
	}
	if !composed(name) {
		return fmt.Errorf("%s %s %s", what, quote(name), decomposed)
	}
	return nil
}

func printableASCII(name string) bool {
	for i := range len(name) {
		if name[i] <= ' ' || name[i] > '~' {
			return false
		}
	}
	return true
}

// composed reports whether text is in Unicode NFC. ASCII skips the library, whose call allocates.
func composed(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) || norm.NFC.IsNormalString(text)
}

const decomposed = "has an accent stored apart from its letter, and would not match the same word as typed: retype it, or convert it to Unicode NFC"

// checkLabelValue refuses what looks like another value, and so would silently match nothing.
func checkLabelValue(value string) error {
	switch err := checkText(value); {
	case err != nil:
		return err
	case strings.TrimFunc(value, blank) != value:
		return fmt.Errorf("%s starts or ends with white space: remove that", quote(value))
	case !composed(value):
		return fmt.Errorf("%s %s", quote(value), decomposed)
	}
	return nil
}

func alphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

func visible(r rune) bool { return r != ' ' && unicode.IsPrint(r) }
