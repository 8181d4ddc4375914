package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/bench"
	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/internal/text/sizeflag"
)

const maxTreeRuns = 25

func newBenchFiles(a *app) *cobra.Command {
	var f bench.Files
	var sizeText string
	cmd := &cobra.Command{
		Use:   "files [DIR]",
		Short: `Time inputs and outputs through "billet run"`,
		Long: `Start a NATS server, a worker and a real agent. Send a copy of DIR, by default the
installed Go's src directory, with "billet run --in": once to a pool that has none of
it, and again after one edit. Each is timed to the task's start, in turn with a local
"rsync -a", which must be installed. Then time a random file as an input and as an
output, against a plain write and sync. Meanwhile another user submits small tasks.
The command fails unless exactly the files that were sent arrive. Under --data-dir it
needs room for ten times --size, and for three times DIR in each run.`,
		Example: `  billet bench files
  billet bench files examples --size 64Mi --runs 3`,
		Args:              cmdline.Takes("DIR", 0, 1),
		ValidArgsFunction: cmdline.CompletePath("directory"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			size, err := sizeflag.Parse(sizeText)
			if err != nil || size < 1<<20 || size > maxBenchOutput {
				return usage(fmt.Errorf("--size %s: use 1Mi to 64Gi", sizeText))
			}
			f.Size = int64(size)
			if err := flagWithin("runs", f.Runs, 1, maxTreeRuns); err != nil {
				return err
			}
			f.Tree, err = treeToSend(cmd, args)
			if err != nil {
				return err
			}
			f.Billet, err = os.Executable()
			if err != nil {
				return err
			}
			result, err := bench.RunFiles(cmd.Context(), f)
			if err != nil {
				return err
			}
			if a.json() {
				return a.stdout.JSON(result)
			}
			a.printFileTimes(result)
			return nil
		},
	}
	cmd.Flags().StringVar(&sizeText, "size", "1Gi", "`size` of the random file")
	cmd.Flags().IntVar(&f.Runs, "runs", 5, "`number` of runs that the medians for DIR are taken from")
	return a.workload(cmd, &f.Options)
}

func treeToSend(cmd *cobra.Command, args []string) (string, error) {
	if len(args) == 0 {
		dir, err := bench.GoSource(cmd.Context())
		if err != nil {
			return "", usage(fmt.Errorf("name a directory to send, since Go's source cannot be found: %w", err))
		}
		return dir, nil
	}
	info, err := os.Stat(args[0])
	if err == nil && !info.IsDir() {
		err = fmt.Errorf("%s is not a directory", args[0])
	}
	return args[0], usage(err)
}

func (a *app) printFileTimes(t bench.FileTimes) {
	mib := func(bytes int64) string { return fmt.Sprint(bytes>>20, " MiB") }
	times := output.NewTable("TRANSFER", "BILLET", "BASELINE", "RATIO")
	row := func(name string, c bench.Comparison, baseline string) {
		times.Row(name, fmt.Sprintf("%.3f s", c.Seconds), fmt.Sprintf("%.3f s for %s", c.BaselineSeconds, baseline), fmt.Sprintf("%.2f", c.Ratio))
	}
	row("the tree, cold", t.Cold, "rsync -a")
	row("the tree after one edit", t.Edited, "rsync -a")
	row(mib(t.Bytes)+" as an input", t.Input, "a write and sync")
	row(mib(t.Bytes)+" as an output", t.Output, "a write and sync")
	times.Print(a.stdout)

	if len(t.Memory) > 0 {
		memory := output.NewTable("PROGRAM", "PEAK MEMORY", "GROWTH")
		for _, m := range t.Memory {
			memory.Row(m.Program, mib(m.Peak), mib(m.Growth))
		}
		a.stdout.Linef("")
		memory.Print(a.stdout)
	}
	a.stdout.Linef("")
	a.stdout.Linef("p50 %.1f ms, p99 %.1f ms, slowest %.1f ms from submission to assignment, for another user's %d tasks",
		t.OtherUser.P50, t.OtherUser.P99, t.OtherUser.Max, t.OtherUser.Tasks)
	a.stdout.Linef("%d files of %s in the tree; verified", t.TreeFiles, mib(t.TreeBytes))
}
