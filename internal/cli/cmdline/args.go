// Package cmdline adds to cobra what every billet command shares: checks of arguments, flags that
// take fixed words, suggestions for mistyped commands and flags, and completion without a pool.
package cmdline

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/text/spelling"
)

// Takes checks the number of arguments, and names what is missing. A negative
// most means no limit.
func Takes(what string, least, most int) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("missing %s", what)
		case most >= 0 && len(args) > most:
			return fmt.Errorf("unexpected argument %q", args[most])
		}
		return nil
	}
}

// TakesWord checks a command's only argument against its ValidArgs. Least is 0 if it can be left out.
func TakesWord(what string, least int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && !slices.Contains(cmd.ValidArgs, args[0]) {
			return fmt.Errorf("unknown %s %q: %s", what, args[0], remedy(args[0], cmd.ValidArgs))
		}
		return Takes("a "+what+": "+spelling.Alternatives(cmd.ValidArgs), least, 1)(cmd, args)
	}
}
