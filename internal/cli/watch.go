package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

const clockLayout = "15:04:05.000"

// watchFilter is what the flags of "billet watch" ask for.
type watchFilter struct {
	task, context, host, service, queue string
	kinds                               []api.EventKind
}

func newWatch(a *app) *cobra.Command {
	var f watchFilter
	var from string
	var position client.Position
	var count uint
	cmd := &cobra.Command{
		Use:   "watch events|activity",
		Short: "Follow what happens (events), or why (activity)",
		Long: `Follow one of the pool's streams until interrupted, and show the items that match every
filter. Each starts with its sequence; to resume after one, give --from the next.`,
		Example: `  billet watch events
  billet watch events --kind failed,lost --context nightly
  billet watch activity --from start --task train -n 1`,
		ValidArgs: []string{"events", "activity"},
		Args:      cmdline.TakesWord("stream", 1),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			position, err = parsePosition(from)
			return usage(errors.Join(err, f.checkStream(args[0])))
		},
	}
	cmd.RunE = a.online(func(ctx context.Context, c *client.Client, args []string) error {
		// Tasks and contexts are often watched before they are submitted, beside others of
		// like names. So they get a note if they are missing, and no suggestion.
		names := nameFlags{"task": noNames, "context": noNames, "host": hostIDs, "service": serviceNames, "queue": queuePaths}
		defer inBackground(ctx, func(ctx context.Context) { a.noteUnknownNames(ctx, c, cmd, names) })()
		if args[0] == "events" {
			return watch(ctx, a, c.Events(ctx, position), f.matchesEvent, count, printEvent)
		}
		return watch(ctx, a, c.Activity(ctx, position), f.matchesRecord, count, printRecord)
	})
	set := cmd.Flags()
	set.SortFlags = false
	set.StringVar(&from, "from", "now", "`position` to start at: now, start, or a sequence")
	set.UintVarP(&count, "count", "n", 0, "exit after showing this `number` of items")
	set.StringVar(&f.task, "task", "", "only items about the task or the array with this `id`")
	set.StringVar(&f.context, "context", "", "only items about the context of this `name`")
	set.StringVar(&f.host, "host", "", "only items about the host with this `id`")
	set.StringVar(&f.service, "service", "", "only items about the service of this `name`")
	set.Var(cmdline.SomeOf(&f.kinds, eventKinds...), "kind", "only events of these `kinds`, such as failed,host-lost")
	set.StringVar(&f.queue, "queue", "", "only activity in the queue at this `path`, or beneath it")
	cmdline.CompleteFlag(cmd, "from", cmdline.CompleteWords("now", "start"))
	a.completeFlags(cmd, nameFlags{"task": taskIDs, "context": contextNames, "host": hostIDs, "service": serviceNames, "queue": queuePaths})
	return cmd
}

func (f *watchFilter) checkStream(stream string) error {
	switch {
	case stream == "events" && f.queue != "":
		return errors.New("--queue is for activity: an event names no queue")
	case stream == "activity" && len(f.kinds) > 0:
		return errors.New("--kind is for events: activity has no kinds")
	}
	return nil
}

func (f *watchFilter) matchesEvent(e api.Event) bool {
	return inFilter(e.Kind, f.kinds) && f.matchesTask(e.Task) && matches(e.Context, f.context) && matches(e.Service, f.service) &&
		(matches(e.Host, f.host) || e.From == f.host)
}

func (f *watchFilter) matchesRecord(r activity.Record) bool {
	matchesStep := func(step activity.Attempt) bool {
		return matches(step.Host, f.host) &&
			(f.matchesTask(step.Task) || f.matchesTask(step.RequestID) || slices.ContainsFunc(step.Alike, f.matchesTask))
	}
	return matches(r.Context, f.context) && withinQueue(r.Queue, f.queue) && (f.service == "" || r.Context == "service "+f.service) &&
		(f.task+f.host == "" || slices.ContainsFunc(r.Attempts, matchesStep))
}

// matchesTask lets an array's id stand for its tasks.
func (f *watchFilter) matchesTask(id string) bool {
	index, err := strconv.Atoi(strings.TrimPrefix(id, f.task+"."))
	return matches(id, f.task) || err == nil && id == api.MemberID(f.task, index)
}

func parsePosition(text string) (client.Position, error) {
	switch text {
	case "now":
		return client.Now, nil
	case "start":
		return client.Beginning, nil
	}
	seq, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("--from %q: use now, start, or a sequence such as 42", text)
	}
	return max(client.Position(seq), client.Beginning), nil
}

func watch[T any](ctx context.Context, a *app, items iter.Seq2[T, error], keep func(T) bool, count uint, show func(*output.Stream, T)) error {
	var shown uint
	for item, err := range items {
		switch {
		case ctx.Err() != nil:
			return nil // An interrupt is how a watch is meant to end.
		case err != nil:
			return err
		case !keep(item):
			continue
		case !a.json():
			show(a.stdout, item)
		default:
			if err := a.stdout.JSONLine(item); err != nil {
				return err
			}
		}
		shown++
		if shown == count {
			break
		}
	}
	return nil
}

func linePrefix(seq uint64, t time.Time) string {
	return fmt.Sprintf("%-5d %s", seq, t.Local().Format(clockLayout))
}

func printEvent(out *output.Stream, e api.Event) {
	about := keyValues([][2]string{
		{"task", e.Task}, {"service", e.Service}, {"partition", optionalText(e.Partition)}, {"role", e.Role},
		{"epoch", nonZeroText(e.Epoch)}, {"host", e.Host}, {"from", e.From}, {"attempt", nonZeroText(e.Attempt)}, {"gpus", numbers(e.GPUs)},
		{"exit", optionalText(e.ExitCode)}, {"client", e.Client},
	})
	if e.Reason != "" {
		about = append(about, "("+e.Reason+")")
	}
	kind := out.Paint(output.EventStyle(e.Kind), fmt.Sprintf("%-9s", e.Kind))
	out.RawLine(linePrefix(e.Seq, e.Time) + " " + kind + " " + output.Escape(strings.Join(about, " ")))
}

func printRecord(out *output.Stream, r activity.Record) {
	out.Linef("%s %-9s context=%s queue=%s", linePrefix(r.Seq, r.Time), r.State, r.Context, r.Queue)
	for _, step := range r.Attempts {
		about := cmp.Or(step.Task, step.RequestID, r.Context)
		if step.Level == activity.LevelQueue {
			about = "queue " + r.Queue
		}
		if len(step.Alike) > 0 {
			about += fmt.Sprintf(" and %d alike", len(step.Alike))
		}
		if step.Host != "" {
			about += " on " + step.Host
		}
		out.Linef("      %-11s %s: %s", step.State, about, strings.ReplaceAll(step.Diagnostic, "\n", "; "))
		printExcluded(out, "        excluded  ", step.Excluded)
	}
}
