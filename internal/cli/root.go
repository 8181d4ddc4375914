// Package cli owns the billet command: its flags, and what people see.
package cli

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/bench"
	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/internal/platform/version"
	"github.com/billet-sched/billet/internal/telemetry"
	"github.com/billet-sched/billet/internal/telemetry/tracectx"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// app is what every command shares.
type app struct {
	access                         bus.Access
	pool, client, format, logLevel string
	// poolNamed means that --pool was given, and overrides the credentials.
	poolNamed bool
	// inputDir is the directory of the document that was read, which its inputs are relative to.
	inputDir string

	stdin          io.Reader
	stdout, stderr *output.Stream
	log            zerolog.Logger
	// ready is set once the command line has been understood.
	ready bool
}

// Main runs one command on the process's own streams and signals, and returns its
// exit code. The program must have called supervisor.Main first.
func Main(args []string) int {
	bench.Main()
	// A task that submits more work, or a traced CI job, passes on its trace in this variable.
	ctx, interrupt := context.WithCancelCause(tracectx.With(context.Background(), os.Getenv("TRACEPARENT")))
	defer interrupt(nil)
	defer catchSignals(interrupt)()
	a := &app{stdin: os.Stdin}
	a.stdout, a.stderr = output.Standard(interrupt)
	root := newRoot(a)
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	return a.exit(ctx, cmd, err)
}

// New returns the tree of commands, to be documented. Main runs them.
func New() *cobra.Command {
	return newRoot(&app{stdout: output.New(os.Stdout), stderr: output.New(os.Stderr)})
}

func newRoot(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "billet",
		Short: "Run commands on a pool of machines, and find out why they wait",
		Long:  "Run commands on a pool of machines, and find out why they wait.\n\n" + exitCodesHelp,
		Example: `  billet dev                       # a pool on this machine
  billet run -- echo hello         # in another terminal
  billet submit job.yaml --wait`,
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			a.poolNamed = cmd.Flags().Changed("pool")
			a.noteUserForOwner(cmd)
			return a.prepare()
		},
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	a.access.Flags(flags)
	flags.StringVar(&a.pool, "pool", api.DefaultPool, "`name` of the pool")
	flags.StringVar(&a.client, "client", "", "`name` to act under (default the credentials', else your login name)")
	a.format = "text"
	a.logLevel = "warn"
	flags.VarP(cmdline.OneOf(&a.format, "text", "json"), "output", "o", "`format` of standard output: text or json")
	flags.Var(cmdline.OneOf(&a.logLevel, "debug", "info", "warn", "error"), "log-level", "least `level` to log: debug, info, warn or error")
	addGroup(root, "Run work:",
		newDev(a), newRun(a), newExec(a), newSubmit(a),
		newWait(a), newFetch(a), newCancel(a), newScale(a), newDelete(a), newAcceptLoss(a))
	addGroup(root, "See what is happening:",
		newStatus(a), newWhy(a), newLogs(a), newTasks(a), newHosts(a), newQueues(a), newServices(a), newActivity(a), newWatch(a))
	addGroup(root, "Operate a pool:", newSetup(a), newSettings(a), newDrain(a), newRebalance(a), newBackup(a), newRestore(a))
	addGroup(root, "With no pool:", newPlan(a), newBench(a), newSchema(a))
	addBuiltinCommands(root)
	walk(root, suggester().Add)
	walk(root, cmdline.CompleteOffline)
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// addBuiltinCommands adds cobra's own commands now rather than as it runs, so that they get help and completion like the rest.
func addBuiltinCommands(root *cobra.Command) {
	last := root.Groups()[len(root.Groups())-1].ID
	root.SetHelpCommandGroupID(last)
	root.SetCompletionCommandGroupID(last)
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()

	help, _, _ := root.Find([]string{"help"})
	help.Short = "Show the help of a command"
	help.Long = ""
	help.Example = "  billet help settings apply"
	help.Args = func(_ *cobra.Command, path []string) error {
		if cmd, rest, _ := root.Find(path); len(rest) > 0 && cmd.HasSubCommands() {
			return suggester().UnknownCommand(cmd, rest[0])
		}
		return nil
	}

	completion, _, _ := root.Find([]string{"completion"})
	completion.Short = "Print a script with which a shell completes commands, flags, tasks, hosts and services"
	completion.Example = "  billet completion bash > billet.bash"
	for _, shell := range completion.Commands() {
		shell.Example = fmt.Sprintf("  billet completion %s > billet.%[1]s", shell.Name())
	}
}

func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		walk(sub, visit)
	}
}

// prepare checks the global flags.
func (a *app) prepare() (err error) {
	if err := api.CheckPool(a.pool); err != nil {
		return fmt.Errorf("--pool: %w", err)
	}
	if err := api.CheckClient(a.client); err != nil && a.client != "" {
		return fmt.Errorf("--client: %w", err)
	}
	a.log, err = telemetry.NewLogger(os.Stderr, a.logLevel)
	a.ready = err == nil
	return err
}
