// Package daemon owns what scheduler and runtime-agent share as programs: where their
// settings come from, how mistakes in those are reported, and how they start and end.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/platform/version"
)

// exitSettings is EX_CONFIG of sysexits.h, after which the systemd units do not restart.
// The usual 2 would not do, since a Go program that panics exits with that too.
const exitSettings = 78

// Program describes one daemon.
type Program struct {
	// Prefix begins the names of its environment variables.
	Prefix string
	// Pairs are the repeated flags that take NAME=VALUE, which a file may give as a mapping.
	Pairs []string
	// Check reports every fault in the settings. It may read files, but starts nothing.
	// secretFile is the config file if that holds a password or a token.
	Check func(secretFile string) error
	// Run serves until ctx ends.
	Run func(ctx context.Context) error
}

// Command makes cmd, which has its help text and its flags, run p.
func Command(cmd *cobra.Command, p Program) *cobra.Command {
	cmd.Long += fmt.Sprintf(`

Each flag can also be set by a variable, such as %s for
--data-dir, or under its own name in the YAML file that --config names. A flag
wins over its variable, that over the file, and the file over a NATS_ variable.`, variable(p.Prefix, "data-dir"))
	cmd.Example += fmt.Sprintf("\n  source <(%s completion bash)   # or zsh, fish", cmd.Name())
	cmd.Version = version.String()
	cmd.SilenceUsage = true
	cmd.SilenceErrors = true
	cmd.Flags().String(configFlag, "", "YAML `file` that sets flags by their names")
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return settingsError{rewordFlagError(cmd, err)} })
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return settingsError{fmt.Errorf("unexpected argument %q: this program takes only flags; see %s --help", args[0], cmd.Name())}
		}
		return nil
	}
	cmd.RunE = func(*cobra.Command, []string) error {
		if err := p.configure(cmd); err != nil {
			return settingsError{err}
		}
		return p.Run(cmd.Context())
	}
	return cmd
}

// ConfigFile returns the file that a command's settings were read from, or "".
func ConfigFile(cmd *cobra.Command) string { return cmd.Flags().Lookup(configFlag).Value.String() }

func (p Program) configure(cmd *cobra.Command) error {
	s := sources{Program: p, flags: cmd.Flags(), origins: map[string]string{}}
	s.readEnvironment(os.Environ())
	if err := s.readFile(); err != nil {
		// Skip Check, which would report whatever the file sets as missing.
		return errors.Join(append(s.faults, err)...)
	}
	return errors.Join(append(s.faults, s.locate(p.Check(s.secretFile)))...)
}

// settingsError is a fault in the settings, which a restart would not cure.
type settingsError struct{ error }

// BadSettings marks a fault in the settings that only Run could find.
func BadSettings(err error) error { return settingsError{err} }

// Main runs a daemon's command until a signal ends it, and returns the exit code.
func Main(cmd *cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the program at once.
	context.AfterFunc(ctx, stop)
	err := cmd.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		fmt.Fprintf(os.Stderr, "%s: %s\n", cmd.Name(), line)
	}
	if _, ok := errors.AsType[settingsError](err); ok {
		return exitSettings
	}
	return 1
}

// Started tells systemd that the program has started, which ends the wait of "systemctl start".
// Call it before connecting to the pool, since that may take for ever.
func Started() error {
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return nil
	}
	conn, err := net.Dial("unixgram", socket)
	if err == nil {
		defer conn.Close()
		_, err = conn.Write([]byte("READY=1"))
	}
	if err != nil {
		return fmt.Errorf("tell systemd of the start, through NOTIFY_SOCKET: %w", err)
	}
	return nil
}
