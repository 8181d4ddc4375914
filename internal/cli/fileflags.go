package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/pkg/api"
)

func (f *taskFlags) registerFiles(cmd *cobra.Command) {
	set := cmd.Flags()
	set.StringArrayVar(&f.inputs, "in", nil, "a file, or a directory's contents, to send, as `PATH[:TO]`; repeat for more")
	set.StringArrayVar(&f.task.Outputs, "out", nil, "a file, a directory or a `pattern` to bring back; repeat for more")
	set.StringVar(&f.task.Workdir, "workdir", "", "`path` of a directory that the hosts already have, to run in")
	cmdline.CompleteFlag(cmd, "in", cmdline.CompletePath("file"))
}

// parseInputs reads each PATH or PATH:TO. A path that exists is taken whole, even if it has a colon.
func (f *taskFlags) parseInputs() (inputs []api.Input) {
	exists := func(name string) bool {
		_, err := os.Lstat(name)
		return err == nil
	}
	for _, text := range f.inputs {
		in := api.Input{Path: text}
		if colon := strings.LastIndex(text, ":"); colon > 0 && !exists(text) && exists(text[:colon]) {
			in = api.Input{Path: text[:colon], To: text[colon+1:]}
		}
		inputs = append(inputs, in)
	}
	return inputs
}

// noteLocalFile points out a word of a command that names a file here, if the task was given no files.
func (a *app) noteLocalFile(task api.Task) {
	if len(task.Inputs) > 0 || task.Workdir != "" {
		return
	}
	for i, word := range task.Command {
		isOutput := slices.ContainsFunc(task.Outputs, func(output string) bool { return filepath.Clean(output) == filepath.Clean(word) })
		if !filepath.IsLocal(word) || isOutput || i == 0 && !strings.Contains(word, "/") {
			continue
		}
		if info, err := os.Stat(word); err == nil && info.Mode().IsRegular() {
			a.notef("%s is a file here, but a task runs in its own directory on its host: to send it, add --in %[1]s or --in .", word)
			return
		}
	}
}
