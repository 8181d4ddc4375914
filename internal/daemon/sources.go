package daemon

import (
	"encoding/csv"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

const configFlag = "config"

// sources fills the flags that the command line left out. The first source that gives a flag
// gives its whole value, so they are read in order of precedence: variables, then the file.
type sources struct {
	Program
	flags *pflag.FlagSet
	// origins has the variable, or the place in the file, of each flag set here.
	origins    map[string]string
	secretFile string
	faults     []error
}

func (s *sources) fault(origin, format string, args ...any) {
	s.faults = append(s.faults, fmt.Errorf("%s: %w", origin, fmt.Errorf(format, args...)))
}

// names lists the flags that are settings.
func (s *sources) names() []string {
	return slices.DeleteFunc(flagNames(s.flags), func(name string) bool { return name == "help" || name == "version" })
}

func variable(prefix, flag string) string {
	return prefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func (s *sources) readEnvironment(environ []string) {
	names := s.names()
	for _, entry := range slices.Sorted(slices.Values(environ)) {
		given, text, _ := strings.Cut(entry, "=")
		rest, ours := strings.CutPrefix(strings.ToUpper(given), s.Prefix)
		if !ours {
			continue
		}
		switch meant := nearestFlag(rest, names); {
		case meant == "":
			s.fault(given, "unknown variable: each is named for a flag, as %s is", variable(s.Prefix, "data-dir"))
		case given != variable(s.Prefix, meant):
			s.fault(given, "unknown variable: did you mean %s?", variable(s.Prefix, meant))
		default:
			s.setText(s.flags.Lookup(meant), given, text)
		}
	}
}

// setText sets a flag that is not set yet. Empty text is no setting, since templates write
// that for a missing value.
func (s *sources) setText(f *pflag.Flag, origin, text string) {
	// A password keeps the spaces at its ends, but not line ends.
	text = strings.Trim(text, "\r\n")
	if !isSecret(f.Name) {
		text = strings.TrimSpace(text)
	}
	if f.Changed || text == "" {
		return
	}
	if _, repeated := f.Value.(pflag.SliceValue); repeated {
		items, err := splitList(text)
		if err != nil {
			s.fault(origin, `--%s: put commas between the items, and "quotes" around the whole of one that has a comma`, f.Name)
			return
		}
		s.setList(f, origin, items)
		return
	}
	if word, known := switchWords[strings.ToLower(text)]; known && f.Value.Type() == "bool" {
		text = word
	}
	if strings.HasPrefix(text, "~/") && !isSecret(f.Name) {
		s.fault(origin, "--%s: only a shell knows what ~ means: write the whole path", f.Name)
		return
	}
	if err := s.flags.Set(f.Name, text); err != nil {
		s.fault(origin, "%w", rewordValue(err))
		// A refused value leaves zero behind, which would be reported too.
		_ = f.Value.Set(f.DefValue)
		return
	}
	s.origins[f.Name] = origin
}

var switchWords = map[string]string{"true": "true", "yes": "true", "on": "true", "false": "false", "no": "false", "off": "false"}

func (s *sources) setList(f *pflag.Flag, origin string, items []string) {
	if f.Changed {
		return
	}
	if err := f.Value.(pflag.SliceValue).Replace(items); err != nil {
		s.fault(origin, "--%s: %w", f.Name, err)
		return
	}
	f.Changed = true
	s.origins[f.Name] = origin
}

// splitList splits at commas and line breaks.
func splitList(text string) (items []string, err error) {
	reader := csv.NewReader(strings.NewReader(text))
	reader.FieldsPerRecord = -1
	reader.TrimLeadingSpace = true
	lines, err := reader.ReadAll()
	for _, item := range slices.Concat(lines...) {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items, err
}

func isSecret(flag string) bool { return flag == "password" || flag == "token" }

var flagInText = regexp.MustCompile(`--([a-z-]+)`)

// locate begins each line of err with the variable or the place in the file that its setting
// came from. It finds the flag in the text, either as --host-timeout or as the opening words,
// as in "host timeout 1ms".
func (s *sources) locate(err error) error {
	if err == nil {
		return nil
	}
	lines := strings.Split(err.Error(), "\n")
	for i, line := range lines {
		words := strings.Fields(line)
		about := strings.Join(words[:min(2, len(words))], "-")
		if s.origins[about] == "" {
			about, _, _ = strings.Cut(line, " ")
		}
		if named := flagInText.FindStringSubmatch(line); named != nil && s.origins[about] == "" {
			about = named[1]
		}
		if origin := s.origins[about]; origin != "" {
			lines[i] = origin + ": " + line
		}
	}
	return errors.New(strings.Join(lines, "\n"))
}
