package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/internal/scheduler/gcpace"
	"github.com/billet-sched/billet/pkg/client"
)

var passedSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}

func newExec(a *app) *cobra.Command {
	var flags stdinFlags
	var host string
	cmd := a.onNames(&cobra.Command{
		Use:   "exec ID|SERVICE/PARTITION [flags] -- COMMAND [ARG...]",
		Short: "Run a command beside a running task or a replica",
		Long: `Run a command beside a running task or a replica, and exit with its code.

The command has the task's host, user, working directory, environment, cgroup and GPUs.
Its standard streams and signals are joined to those here. It is killed, with all that
it has started, when it exits, when the task ends, or when this command goes away.

Only the owner or an administrator may do this. Of a partition's replicas, it is the one
in the highest role unless --host names another. The exit code is 125 if Billet fails.`,
		Example: `  billet exec train-7 -- bash
  billet exec train-7 -- nvidia-smi
  billet exec db/3 --host h2 -- cat state.json`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() > 1 || cmd.ArgsLenAtDash() == 0 {
				return errors.New("name one task or replica before the --, as in: billet exec ID -- ls -l")
			}
			return cmdline.Takes("an ID and a COMMAND, as in: billet exec ID -- ls -l", 2, -1)(cmd, args)
		},
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("tty") && !flags.never {
				flags.tty = isTerminal(os.Stdin) && isTerminal(os.Stdout) && isTerminal(os.Stderr) && output.InForeground(os.Stdin)
			}
			return usage(flags.check(false))
		},
	}, either(taskIDs, partitionNames), func(ctx context.Context, c *client.Client, args []string) error {
		input, err := flags.input()
		if err != nil {
			return err
		}
		opts, err := execTarget(ctx, c, args[0], host)
		if err != nil {
			return err
		}
		opts.Command = args[1:]
		return a.exec(ctx, c, opts, input)
	})
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return withCode(exitNoCode, run(cmd, args)) }
	flags.register(cmd, " (default true if all three standard streams are terminals)")
	cmd.Flags().StringVar(&host, "host", "", "`id` of the replica's host")
	a.completeFlags(cmd, nameFlags{"host": hostIDs})
	return cmd
}

// execTarget finds the task or the replica that name stands for.
func execTarget(ctx context.Context, c *client.Client, name, host string) (client.ExecOptions, error) {
	_, err := c.Status(ctx, name)
	service, partition, isPartition := cutPartition(name)
	switch noTask := errors.Is(err, client.ErrNotFound); {
	case isPartition && (noTask || host != ""):
		replicas, err := partitionReplicas(ctx, c, service, partition)
		if err != nil {
			return client.ExecOptions{}, err
		}
		chosen, err := replicaOn(replicas, partitionName(service, partition), host)
		return client.ExecOptions{Replica: chosen.ID}, err
	case noTask:
		return client.ExecOptions{}, errIfService(ctx, c, name, err)
	case err == nil && host != "":
		err = usage(fmt.Errorf("--host is for replicas, and %s is a task", name))
	}
	return client.ExecOptions{Task: name}, err
}

func (a *app) exec(ctx context.Context, c *client.Client, opts client.ExecOptions, in localInput) error {
	gcpace.Start()
	opts.Stdin = in.reader
	opts.Stdout = a.stdout
	opts.Stderr = a.stderr
	opts.Terminal = in.terminal
	if in.terminal == nil {
		// The signals that would interrupt ctx go to the command instead.
		ctx = context.WithoutCancel(ctx)
		signals := make(chan os.Signal, len(passedSignals))
		signal.Notify(signals, slices.DeleteFunc(slices.Clone(passedSignals), signal.Ignored)...)
		defer signal.Stop(signals)
		opts.Signals = signals
	} else {
		terminal := a.watchTerminal()
		defer terminal.restore()
		context.AfterFunc(ctx, terminal.restore)
		terminal.makeRaw()
		opts.Resized = terminal.resized
	}
	code, err := c.Exec(ctx, opts)
	switch {
	case ctx.Err() != nil && code < 0:
		return ctx.Err()
	case code < 0:
		return err
	case code == 0:
		return nil
	}
	return &exitError{code: code, err: err, remote: true}
}
