package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/internal/scheduler/gcpace"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func newLogs(a *app) *cobra.Command {
	var opts client.OutputOptions
	var host, tail, contextName string
	cmd := a.onNames(&cobra.Command{
		Use:   "logs ID | SERVICE/PARTITION | --context NAME",
		Short: "Print the output of a task, an array, a context or a replica",
		Long: `Print a task's or a replica's standard output and standard error to the same streams here.

They come in the order written. If some of a task's output is missing, a line on standard
error says how much, and the exit code is 1.

The tasks of an array or a context come one after another, and each line begins with its
task's id and a tab.

Of a partition's replicas, it is the one in the highest role unless --host names another.
The output of a replica or a running task comes from its host, whose agent must be running.`,
		Example: `  billet logs -f build-7
  billet logs --context nightly | grep FAIL
  billet logs db/3 --host h2`,
		Args: orContext(&contextName, cmdline.Takes("ID or SERVICE/PARTITION", 1, 1)),
		PreRunE: func(*cobra.Command, []string) error {
			if opts.Attempt < 0 {
				return usage(errors.New("--attempt: attempts count from 1"))
			}
			if opts.Attempt > 0 && host != "" {
				return usage(errors.New("--attempt is for tasks, and --host for replicas: give one"))
			}
			if tail == "" {
				return nil
			}
			size, err := api.ParseQuantity(api.Memory, tail)
			if err != nil || size <= 0 {
				return usage(fmt.Errorf("--tail-bytes %s: use a size above zero, such as 64Ki", tail))
			}
			opts.Tail = int64(size)
			return nil
		},
	}, either(taskIDs, partitionNames), func(ctx context.Context, c *client.Client, args []string) error {
		gcpace.Start()
		if contextName == "" {
			return a.logs(ctx, c, args[0], host, opts)
		}
		status, err := c.Context(ctx, contextName)
		if err != nil {
			return contextNames.addSuggestion(ctx, c, err, contextName)
		}
		if status.Owner != "" {
			a.notef("other clients have used context %s too, and only the tasks of %s are shown", status.Name, status.Owner)
		}
		return a.manyLogs(ctx, c, client.TaskFilter{Context: contextName, Owner: status.Owner}, status.Counts, host, opts)
	})
	cmd.Flags().StringVar(&contextName, "context", "", "the tasks in the context of this `name`, in place of an id")
	cmd.Flags().BoolVarP(&opts.Follow, "follow", "f", false,
		"keep printing, through any retries, until the task ends or the replica is dropped")
	cmd.Flags().IntVar(&opts.Attempt, "attempt", 0, "`number` of a task's attempt, from 1 (default the latest)")
	cmd.Flags().StringVar(&tail, "tail-bytes", "", "begin with the last `size` of a task's output, such as 64Ki")
	cmd.Flags().StringVar(&host, "host", "", "`id` of the replica's host")
	a.completeFlags(cmd, nameFlags{"host": hostIDs, "context": contextNames})
	return cmd
}

// logs prints the output of the task, the array or the partition that name stands for.
func (a *app) logs(ctx context.Context, c *client.Client, name, host string, opts client.OutputOptions) error {
	task, err := c.Status(ctx, name)
	service, partition, isPartition := cutPartition(name)
	switch noTask := errors.Is(err, client.ErrNotFound); {
	case isPartition && (noTask || host != ""):
		return a.replicaLogs(ctx, c, service, partition, host, opts)
	case noTask:
		return errIfService(ctx, c, name, err)
	case err != nil:
		return err
	case task.Counts != nil:
		return a.manyLogs(ctx, c, client.TaskFilter{Array: task.ID}, task.Counts, host, opts)
	case host != "":
		return usage(fmt.Errorf("--host is for replicas, and %s is a task", name))
	}
	return a.taskLogs(ctx, c, name, opts)
}

// outputLine is a line of output under -o json. A task's has an attempt, and a replica's a host.
// Among several tasks' lines, each also names its task.
type outputLine struct {
	Task    string `json:"task,omitempty"`
	Attempt int    `json:"attempt,omitempty"`
	Host    string `json:"host,omitempty"`
	Stream  string `json:"stream"`
	Line    string `json:"line"`
}

// outputStreams returns where to copy output to. JSON lines take their origin from
// *from, so flush must be called before that changes, and at the end.
func (a *app) outputStreams(from *outputLine) (stdout, stderr io.Writer, flush func()) {
	if !a.json() {
		return a.stdout, a.stderr, func() {}
	}
	// Only the write can fail, and that interrupts the command.
	return output.ByLine(func(stream, line string) {
		_ = a.stdout.JSONLine(outputLine{from.Task, from.Attempt, from.Host, stream, line})
	})
}

func (a *app) taskLogs(ctx context.Context, c *client.Client, id string, opts client.OutputOptions) error {
	placed := func() {}
	if opts.Follow {
		var stop func()
		placed, stop = a.followPending(ctx, c, id)
		defer stop()
	}
	var current outputLine
	stdout, stderr, flush := a.outputStreams(&current)
	defer flush()
	opts.OnAttempt = func(attempt int) {
		placed()
		flush()
		if current.Attempt > 0 {
			a.notef("task %s: attempt %d", id, attempt)
		}
		current.Attempt = attempt
	}
	task, err := c.Output(ctx, id, stdout, stderr, opts)
	switch {
	case err != nil || task.Attempt > 0:
	case task.State == api.Pending:
		a.notef("task %s has not started: add -f to wait for it", id)
	default:
		a.notef("task %s never ran: it %s", id, outcomeText(task.State, task.Reason))
	}
	return err
}

// errIfService returns the error for a name that is no task's: otherwise, unless it is a service's.
func errIfService(ctx context.Context, c *client.Client, name string, otherwise error) error {
	if _, err := c.Service(ctx, name); err == nil {
		return fmt.Errorf("%s is a service: name one of its partitions, as in %[1]s/0", name)
	}
	return otherwise
}

// cutPartition reads a name such as db/3.
func cutPartition(name string) (service string, partition int, ok bool) {
	service, number, _ := strings.Cut(name, "/")
	partition, err := strconv.Atoi(number)
	return service, partition, err == nil
}

func (a *app) replicaLogs(ctx context.Context, c *client.Client, service string, partition int, host string, opts client.OutputOptions) error {
	name := partitionName(service, partition)
	if opts.Attempt > 0 {
		return usage(fmt.Errorf("--attempt is for tasks, and the pool has no task %s", name))
	}
	if opts.Tail > 0 {
		return usage(fmt.Errorf("--tail-bytes is for tasks, and the pool has no task %s", name))
	}
	replicas, err := partitionReplicas(ctx, c, service, partition)
	if err != nil {
		return err
	}
	chosen, err := replicaOn(replicas, name, host)
	if err != nil {
		return err
	}
	if host == "" && len(replicas) > 1 {
		a.notef("showing the %s on %s; --host chooses among %s", chosen.Role, chosen.Host, strings.Join(replicaHosts(replicas), ", "))
	}
	stdout, stderr, flush := a.outputStreams(&outputLine{Host: chosen.Host})
	defer flush()
	err = c.ReplicaOutput(ctx, chosen.ID, stdout, stderr, opts.Follow)
	if err == nil && opts.Follow {
		a.notef("%s has left %s", name, chosen.Host)
	}
	return err
}

// replicaOn returns the named partition's replica on a host or, without one, the first.
func replicaOn(replicas []api.ReplicaStatus, name, host string) (api.ReplicaStatus, error) {
	if host == "" {
		return replicas[0], nil
	}
	hosts := replicaHosts(replicas)
	if at := slices.Index(hosts, host); at >= 0 {
		return replicas[at], nil
	}
	return api.ReplicaStatus{}, fmt.Errorf("%s has no replica on %s: use %s", name, host, strings.Join(hosts, " or "))
}

func replicaHosts(replicas []api.ReplicaStatus) (hosts []string) {
	for _, r := range replicas {
		hosts = append(hosts, r.Host)
	}
	return hosts
}

// partitionReplicas returns at least one replica, with the highest role first.
func partitionReplicas(ctx context.Context, c *client.Client, service string, partition int) (replicas []api.ReplicaStatus, err error) {
	s, err := c.Service(ctx, service)
	if errors.Is(err, client.ErrNotFound) {
		return nil, fmt.Errorf("%w, and no task %q", err, partitionName(service, partition))
	}
	if err != nil {
		return nil, err
	}
	for r, err := range c.Replicas(ctx, service) {
		if err != nil {
			return nil, err
		}
		if r.Partition > partition {
			break
		}
		if r.Partition == partition {
			replicas = append(replicas, r)
		}
	}
	switch {
	case len(replicas) > 0:
		sortReplicas(s, replicas)
		return replicas, nil
	case partition < 0 || partition >= s.Partitions:
		return nil, fmt.Errorf("service %s has no partition %d: they run from 0 to %d", service, partition, s.Partitions-1)
	}
	return nil, fmt.Errorf(`%s has no replica: see "billet why %s"`, partitionName(service, partition), service)
}
