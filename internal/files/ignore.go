package files

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/billet-sched/billet/internal/text/textfile"
)

// rule is one line of an ignore file, in git's syntax.
type rule struct {
	// dir is the absolute path of the directory that the rule is for, with a final slash.
	dir string
	// pattern is in doublestar's syntax, and suffix is its part after the last special character.
	pattern, suffix string
	// An anchored rule matches the path from dir, and any other the last name.
	anchored      bool
	includes      bool
	directoryOnly bool
}

// rules are in rising order of precedence.
type rules []rule

// posixClasses spells out what doublestar lacks.
var posixClasses = strings.NewReplacer("[:alnum:]", "a-zA-Z0-9", "[:alpha:]", "a-zA-Z", "[:blank:]", " \t", "[:cntrl:]", "\x01-\x1f\x7f",
	"[:digit:]", "0-9", "[:graph:]", `"-~!`, "[:lower:]", "a-z", "[:print:]", " -~", "[:punct:]", ":-@!-/\\[-`{-~",
	"[:space:]", " \t-\r", "[:upper:]", "A-Z", "[:xdigit:]", "0-9a-fA-F")

// plainBraces escapes the braces that are not escaped yet, since they mean nothing to git.
var plainBraces = strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, "{", `\{`, "}", `\}`)

// with returns the rules followed by those in a file, if it exists, for the directory dir.
func (r rules) with(file, dir string) (rules, error) {
	info, err := os.Stat(file)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || err == nil && !info.Mode().IsRegular() {
		return r, nil
	}
	data, err := os.ReadFile(file)
	if err == nil {
		data, err = textfile.Decode(data)
	}
	if err != nil {
		return nil, pathError("read", file, err)
	}
	r = slices.Clip(r)
	for line := range strings.Lines(string(data)) {
		if parsed, ok := parseRule(strings.TrimRight(line, "\r\n")); ok {
			parsed.dir = strings.TrimSuffix(dir, "/") + "/"
			r = append(r, parsed)
		}
	}
	return r, nil
}

func parseRule(line string) (r rule, ok bool) {
	if strings.HasPrefix(line, "#") {
		return rule{}, false
	}
	line, r.includes = strings.CutPrefix(trimSpaces(line), "!")
	line, r.directoryOnly = strings.CutSuffix(line, "/")
	r.anchored = strings.Contains(line, "/")
	r.pattern = plainBraces.Replace(posixClasses.Replace(strings.TrimPrefix(line, "/")))
	if strings.HasSuffix(r.pattern, "/**") {
		// For git this matches all that is in the directory, and not the directory itself.
		r.pattern += "/*"
	}
	r.suffix = r.pattern[strings.LastIndexAny(r.pattern, `*?]\/`)+1:]
	return r, r.pattern != "" && doublestar.ValidatePattern(r.pattern)
}

// trimSpaces removes the spaces at the end of a line, except one that follows a backslash.
func trimSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`))
	if backslashes%2 == 1 && trimmed != line {
		return trimmed + " "
	}
	return trimmed
}

// match returns the rule that decides about an absolute path, or nil.
func (r rules) match(file string, isDirectory bool) *rule {
	for i := len(r) - 1; i >= 0; i-- {
		if r[i].matches(file, isDirectory) {
			return &r[i]
		}
	}
	return nil
}

func (r *rule) matches(file string, isDirectory bool) bool {
	if r.directoryOnly && !isDirectory || !strings.HasSuffix(file, r.suffix) {
		return false
	}
	if r.anchored {
		return doublestar.MatchUnvalidated(r.pattern, strings.TrimPrefix(file, r.dir))
	}
	return doublestar.MatchUnvalidated(r.pattern, path.Base(file))
}

// includeBeneath reports whether a rule names something beneath a directory, by its path, to include it.
func (r rules) includeBeneath(dir string) bool {
	return slices.ContainsFunc(r, func(r rule) bool {
		if !r.includes || !r.anchored {
			return false
		}
		parts := strings.Split(r.pattern, "/")
		for i, name := range strings.Split(strings.TrimPrefix(dir, r.dir), "/") {
			if parts[i] == "**" {
				return true
			}
			if i == len(parts)-1 || !doublestar.MatchUnvalidated(parts[i], name) {
				return false
			}
		}
		return true
	})
}
