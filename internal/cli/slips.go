package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/billet-sched/billet/internal/text/spelling"
)

// takes checks the number of arguments, and names what is missing. A negative
// most means no limit.
func takes(what string, least, most int) cobra.PositionalArgs {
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

// otherWords has what commands are called in other tools.
var otherWords = map[string]string{
	"ls": "tasks", "list": "tasks", "ps": "tasks", "jobs": "tasks", "squeue": "tasks",
	"nodes": "hosts", "node": "hosts", "sinfo": "hosts",
	"kill": "cancel", "stop": "cancel", "scancel": "cancel", "rm": "delete",
	"apply": "submit", "create": "submit", "sbatch": "submit", "exec": "run", "srun": "run",
	"show": "status", "describe": "status", "inspect": "status", "explain": "why", "tail": "logs",
	"events": "watch events", "config": "settings", "undrain": "drain --undo", "version": "--version",
}

// slurmFlags has the flags that do the job of Slurm's.
var slurmFlags = map[string]string{
	"gres": "gpu", "cpus-per-task": "cpu", "job-name": "id", "export": "env", "partition": "queue",
	"constraint": "require", "exclude": "avoid-host", "exclusive": "exclusivity", "requeue": "retries",
}

// explainSlips has cmd say what a wrong subcommand or flag may have been meant to be.
func explainSlips(cmd *cobra.Command) {
	cmd.SetFlagErrorFunc(explainFlagError)
	if !cmd.HasSubCommands() {
		return
	}
	// Cobra checks the arguments only of a command that can run.
	if !cmd.Runnable() {
		cmd.Args, cmd.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	check := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		err := check(cmd, args)
		if err != nil && len(args) > 0 && (check(cmd, args[:1]) != nil || spelling.Nearest(args[0], subcommands(cmd)) != "") {
			return unknownCommand(cmd, args[0])
		}
		return err
	}
}

func subcommands(cmd *cobra.Command) (names []string) {
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			names = append(names, sub.Name())
		}
	}
	return names
}

func unknownCommand(parent *cobra.Command, typed string) error {
	names := subcommands(parent)
	if parent.HasParent() {
		return fmt.Errorf("unknown command %q for %q: %s", typed, parent.CommandPath(), remedy(typed, names))
	}
	if meant := cmp.Or(otherWords[strings.ToLower(typed)], spelling.Nearest(typed, names)); meant != "" {
		return fmt.Errorf("unknown command %q: did you mean %q?", typed, meant)
	}
	return fmt.Errorf("unknown command %q", typed)
}

// remedy names the word that typed is a slip for, or else all that are valid.
func remedy(typed string, valid []string) string {
	if meant := spelling.Nearest(typed, valid); meant != "" {
		return fmt.Sprintf("did you mean %q?", meant)
	}
	return "use " + spelling.Alternatives(valid)
}

// noteUserForOwner is for those who know squeue's --user. Here that flag without a
// password is a token, which a server without authentication ignores.
func (a *app) noteUserForOwner(cmd *cobra.Command) {
	alone := a.access.User != "" && cmp.Or(a.access.Password, os.Getenv("NATS_PASSWORD")) == ""
	if owner := cmd.Flag("owner"); alone && owner != nil && !owner.Changed {
		a.notef("--user logs in to NATS and filters nothing: to list one client's %s, use --owner", cmd.Name())
	}
}

// valueForms replaces the words of Go's parsers, by pflag's name for a flag's type.
var valueForms = map[string]string{
	"int": "a whole number", "intSlice": "whole numbers", "uint": "a whole number, 0 or more",
	"bool": "true or false", "duration": "a time with its unit, such as 90s",
}

func explainFlagError(cmd *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		flag := invalid.GetFlag()
		if form, known := valueForms[flag.Value.Type()]; known {
			return fmt.Errorf("--%s %q: use %s", flag.Name, invalid.GetValue(), form)
		}
		return fmt.Errorf("--%s %q: %w", flag.Name, invalid.GetValue(), invalid.Unwrap())
	}
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	// The flag may be right for the subcommand that was meant.
	if before := cmd.Flags().Args(); len(before) > 0 && cmd.HasSubCommands() && cmd.ValidateArgs(before) != nil {
		return cmd.ValidateArgs(before)
	}
	dashes, typed := "--", unknown.GetSpecifiedName()
	if letters := unknown.GetSpecifiedShortnames(); letters != "" {
		dashes = "-"
		typed, _, _ = strings.Cut(letters, "=")
	}
	if typed == "json" {
		return fmt.Errorf("unknown flag %sjson: did you mean -o json?", dashes)
	}
	if ours := slurmFlags[typed]; ours != "" && cmd.Flags().Lookup(ours) != nil {
		return fmt.Errorf("unknown flag %s%s: in place of Slurm's flag, use --%s", dashes, typed, ours)
	}
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	if meant := spelling.Nearest(typed, names); meant != "" {
		return fmt.Errorf("unknown flag %s%s: did you mean --%s?", dashes, typed, meant)
	}
	return fmt.Errorf("unknown flag %s%s", dashes, typed)
}
