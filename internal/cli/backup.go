package cli

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/platform/peer"
	"github.com/billet-sched/billet/internal/scheduler/backup"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

func newBackup(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy a pool's state to a file",
		Long: `Copy the pool as it is at one moment: tasks, services, hosts and settings, what
waits in its inbox, its events, and its stored files and output. The pool may be at
work. FILE is replaced only by a whole backup, and only you can read it, since it holds
the tasks' environments and files. On a secured server, use a worker's credentials.`,
		Example: `  billet backup pool.backup`,
		Args:    cmdline.Takes("FILE", 1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			nc, err := a.dialAsWorker("backup")
			if err != nil {
				return err
			}
			defer nc.Close()
			contents, err := backup.Backup(cmd.Context(), nc, bus.Pool(a.pool), args[0])
			if err != nil {
				return fmt.Errorf("back up to %s: %w", args[0], err)
			}
			return a.printContents("backed up", contents)
		},
	}
}

func newRestore(a *app) *cobra.Command {
	var options streams.Options
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a pool out of a backup",
		Long: `Check the whole backup, and then store it as the pool that --pool names. The server
must not have that pool, so start its workers afterwards. If the restore is
interrupted, run it again. On a secured server, use a worker's credentials.`,
		Example: `  billet restore pool.backup
  billet restore pool.backup --pool rehearsal`,
		Args: cmdline.Takes("FILE", 1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if options.Replicas < 0 || options.Replicas > streams.MaxReplicas {
				return usage(fmt.Errorf("--replicas %d: use 1 to %d", options.Replicas, streams.MaxReplicas))
			}
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			nc, err := a.dialAsWorker("restore")
			if err != nil {
				return err
			}
			defer nc.Close()
			if err := peer.CheckSecret(nc, "the backup"); err != nil {
				return err
			}
			contents, err := backup.Restore(cmd.Context(), nc, bus.Pool(a.pool), options, file)
			if errors.Is(err, streams.ErrPoolExists) {
				err = fmt.Errorf("%w\nnothing was changed: choose another --pool, or a server whose workers do not serve this one", err)
			}
			if err != nil {
				return fmt.Errorf("restore %s: %w", args[0], err)
			}
			return a.printContents("restored", contents)
		},
	}
	cmd.Flags().IntVar(&options.Replicas, "replicas", 0, "`number` of servers that hold each stream (default 3 on a cluster, else 1)")
	return cmd
}

// dialAsWorker connects for work on the streams themselves.
func (a *app) dialAsWorker(command string) (*nats.Conn, error) {
	login, err := a.login()
	if err != nil {
		return nil, err
	}
	if role := login.Grant.Role; role != "" && role != bus.WorkerRole {
		return nil, fmt.Errorf("%s needs a worker's credentials, and these have the role %s", command, role)
	}
	return login.Connect(bus.AsClient(command))
}

func (a *app) printContents(done string, c backup.Contents) error {
	if a.json() {
		return a.stdout.JSON(c)
	}
	a.stdout.Linef("%s pool %s as of commit %d, %s; undecided messages: %d, events: %d, files: %.1f MiB, output: %.1f MiB",
		done, a.pool, c.Commit, c.Time.Local().Format(time.DateTime), c.Undecided, c.Events,
		float64(c.FilesBytes)/(1<<20), float64(c.LogsBytes)/(1<<20))
	return nil
}
