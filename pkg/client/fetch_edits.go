package client

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"
	"sync"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// editGuard keeps an input that comes back unchanged, as with --in . --out ., from undoing an edit to the file
// that it was made from. Inputs keep their modification times, so this compares no two machines' clocks.
type editGuard struct {
	task *api.TaskStatus
	// inputs returns the task's stored inputs, by their paths in its working directory.
	inputs func() (map[string]*files.Entry, error)
}

func (t *transfer) newEditGuard(ctx context.Context, outputs protocol.TaskOutputs, task *api.TaskStatus) editGuard {
	return editGuard{task: task, inputs: sync.OnceValues(func() (map[string]*files.Entry, error) {
		byPath := map[string]*files.Entry{}
		for _, in := range outputs.Inputs {
			if in.Manifest == "" {
				continue
			}
			manifest := protocol.Digest(in.Manifest)
			tree, err := files.Load(ctx, manifest, t.store.getter(protocol.Tree{Owner: outputs.Owner, Manifest: manifest}))
			if err != nil {
				return nil, err
			}
			for i := range tree.Entries {
				byPath[path.Join(in.To, tree.Entries[i].Path)] = &tree.Entries[i]
			}
		}
		return byPath, nil
	})}
}

// wouldUndoEdit reports whether the local file of an output's name should stay. An output that is named plainly is always wanted.
func (g editGuard) wouldUndoEdit(output *files.Entry, dir *os.Root, name string) (bool, error) {
	namesIt := func(pattern string) bool { return path.Clean(pattern) == output.Path }
	local, err := dir.Lstat(name)
	if err != nil || !local.ModTime().After(output.ModTime) || slices.ContainsFunc(g.task.Outputs, namesIt) {
		return false, nil
	}
	inputs, err := g.inputs()
	if errors.Is(err, ErrNotFound) {
		// A full store drops the inputs of ended tasks. What is older than the task is most likely one of them.
		return output.ModTime.Before(g.task.Submitted), nil
	}
	input := inputs[output.Path]
	return input != nil && input.Size == output.Size && input.ModTime.Equal(output.ModTime), err
}
