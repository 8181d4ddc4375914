package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// descendants returns commands and all beneath them that the help shows, each before its children.
func descendants(commands []*cobra.Command) (all []*cobra.Command) {
	for _, cmd := range commands {
		if cmd.IsAvailableCommand() || cmd.IsAdditionalHelpTopicCommand() {
			all = slices.Concat(all, []*cobra.Command{cmd}, descendants(cmd.Commands()))
		}
	}
	return all
}

// dashed names both a command's man page and its heading in the reference.
func dashed(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

func paragraphs(cmd *cobra.Command) []string {
	text := strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short+"."))
	// Cobra's own help for completion has Markdown headings, and tabs before its commands.
	return strings.Split(strings.NewReplacer("\n#### ", "\n", "\n\t", "\n  ").Replace(text), "\n\n")
}

// laidOut reports whether a paragraph has indents or columns, which filling would lose.
func laidOut(paragraph string) bool {
	return strings.Contains(strings.ReplaceAll(paragraph, ".  ", ". "), "  ")
}

// examples are without the indent that the help gives them.
func examples(cmd *cobra.Command) string {
	return strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n")[1:]
}

// option is a flag as the help shows it.
type option struct {
	names, placeholder, usage string
	// byDefault is empty for a zero value, whose meaning the usage gives.
	byDefault string
}

func options(flags *pflag.FlagSet) (all []option) {
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden || f.Name == "help" {
			return
		}
		o := option{names: "--" + f.Name}
		if f.Shorthand != "" {
			o.names = "-" + f.Shorthand + ", " + o.names
		}
		o.placeholder, o.usage = pflag.UnquoteUsage(f)
		o.usage = strings.ReplaceAll(o.usage, "\n", " ")
		if value := strings.Trim(f.DefValue, "[]"); !slices.Contains([]string{"0", "0s", "false"}, value) {
			o.byDefault = value
		}
		all = append(all, o)
	})
	return all
}
