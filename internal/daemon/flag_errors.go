package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/billet-sched/billet/internal/text/spelling"
)

func flagNames(flags *pflag.FlagSet) (names []string) {
	flags.VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	return names
}

// nearestFlag returns the name that typed is, or is a misspelling of, in any letter case and with
// underscores for dashes. It returns "" if none is close.
func nearestFlag(typed string, names []string) string {
	return spelling.Nearest(strings.ReplaceAll(strings.TrimLeft(typed, "-"), "_", "-"), names)
}

// rewordFlagError adds the remedy to a fault in the command line.
func rewordFlagError(cmd *cobra.Command, err error) error {
	if _, invalid := errors.AsType[*pflag.InvalidValueError](err); invalid {
		return rewordValue(err)
	}
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		// A long name after one dash is read as a run of letters.
		typed, _, _ := strings.Cut(cmp.Or(unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName()), "=")
		if unknown.GetSpecifiedShortnames() != "" {
			err = fmt.Errorf("unknown flag: -%s", typed)
		}
		if meant := nearestFlag(typed, flagNames(cmd.Flags())); meant != "" {
			return fmt.Errorf("%w; did you mean --%s?", err, meant)
		}
	}
	return fmt.Errorf("%w; see %s --help", err, cmd.Name())
}

// remedies replace the library's words, which name Go functions.
var remedies = map[string]string{
	"int":      "use a whole number",
	"bool":     "use true or false",
	"duration": "use a time such as 90s, 10m or 168h",
}

func rewordValue(err error) error {
	invalid, ok := errors.AsType[*pflag.InvalidValueError](err)
	if !ok {
		return err
	}
	flag := invalid.GetFlag()
	if remedy, known := remedies[flag.Value.Type()]; known {
		return fmt.Errorf("--%s %q: %s", flag.Name, invalid.GetValue(), remedy)
	}
	return fmt.Errorf("--%s: %w", flag.Name, invalid.Unwrap())
}
