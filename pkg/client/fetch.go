package client

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// FetchOptions are the options of Fetch.
type FetchOptions struct {
	// Attempt chooses an attempt of a single task, counting from 1. The default is the last.
	Attempt int
}

// Fetched says what became of one task's outputs.
type Fetched struct {
	Task  string        `json:"task"`
	State api.TaskState `json:"state"`
	// Dir is where they were written. It is empty if the task has not ended, or stored none.
	Dir string `json:"dir,omitempty"`
	// Files counts files and links, and Bytes is their size.
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
}

// Fetch writes a task's outputs beneath dir, which it creates if need be, under the paths that they had.
// Those of an array's tasks go to dir/0, dir/1 and so on. Only the task's owner and administrators may fetch.
//
// A file appears whole or not at all, and replaces a file of its name. Nothing is written through
// a link, or outside what the task names as its outputs, and no directory is replaced. In the current
// directory, an input that was edited after it was sent stays, unless the task wrote it too or names it plainly.
//
// Fetch does not wait. It lists, without a Dir, the tasks that have not ended or stored nothing,
// and that is no error. A task that names no outputs is one.
func (c *Client) Fetch(ctx context.Context, id, dir string, options FetchOptions) ([]Fetched, error) {
	status, err := c.Status(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case options.Attempt != 0 && status.Counts != nil:
		return nil, fmt.Errorf("%s is an array: to choose an attempt, name one of its tasks", id)
	case options.Attempt < 0 || options.Attempt > status.Attempt:
		return nil, errorOf(fmt.Sprintf("task %s has had no attempt %d", id, options.Attempt), ErrNotFound)
	case len(status.Outputs) == 0:
		return nil, fmt.Errorf("task %s names no outputs, so the pool keeps none of its files", id)
	}
	return c.fetch(ctx, protocol.OutputsRequest{Task: id, Attempt: options.Attempt}, dir)
}

// FetchContext is Fetch for the tasks of a context that name outputs. Each task's go to dir/ID.
// In that name, a slash, a percent sign and a leading dot are escaped as in a URL.
func (c *Client) FetchContext(ctx context.Context, name, dir string) ([]Fetched, error) {
	fetched, err := c.fetch(ctx, protocol.OutputsRequest{Context: name}, dir)
	if err == nil && len(fetched) == 0 {
		return nil, fmt.Errorf("no task of yours in context %s names outputs, so the pool keeps none of their files", name)
	}
	return fetched, err
}

func (c *Client) fetch(ctx context.Context, request protocol.OutputsRequest, dir string) ([]Fetched, error) {
	t := c.beginTransfer(false)
	defer t.end()
	all, err := t.listOutputs(ctx, request)
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, outputs := range all {
		ids = append(ids, outputs.Task)
	}
	statuses, err := c.Statuses(ctx, ids...)
	if err != nil {
		return nil, err
	}
	fetched := make([]Fetched, len(all))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(treesAtOnce)
	for i, outputs := range all {
		fetched[i] = Fetched{Task: outputs.Task, State: outputs.State}
		status, kept := statuses[outputs.Task]
		// What a failed attempt left is not the result of a task that is being retried.
		if !kept || outputs.Manifest == "" || !outputs.State.Final() && request.Attempt == 0 {
			continue
		}
		group.Go(func() error {
			if err := t.fetchTask(ctx, outputs, status, cmp.Or(dir, "."), &fetched[i]); err != nil {
				return fmt.Errorf("fetch the outputs of task %s: %w", outputs.Task, err)
			}
			return nil
		})
	}
	return fetched, group.Wait()
}

func (t *transfer) listOutputs(ctx context.Context, request protocol.OutputsRequest) ([]protocol.TaskOutputs, error) {
	return protocol.AllOutputs(request, func(page *protocol.OutputsRequest) (*protocol.OutputsReply, error) {
		return ask(ctx, &t.store, protocol.OpFilesOutputs, page)
	})
}

// fetchTask writes one task's outputs. The patterns come from the worker, and the tree from a host, which is not trusted.
func (t *transfer) fetchTask(ctx context.Context, outputs protocol.TaskOutputs, task api.TaskStatus, dir string, result *Fetched) error {
	get := t.store.getter(protocol.Tree{Owner: outputs.Owner, Manifest: outputs.Manifest})
	tree, err := files.Load(ctx, outputs.Manifest, get)
	if err != nil {
		return err
	}
	if err := tree.CheckOutputs(task.Outputs); err != nil {
		return err
	}
	name := directoryName(outputs.Dir)
	root, err := openTarget(dir, name)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := checkRepositories(tree, task.Outputs, root); err != nil {
		return err
	}
	var keptFiles, keptBytes atomic.Int64
	options := files.ExtractOptions{Into: files.InUse}
	if isCurrentDirectory(root) {
		edits := t.newEditGuard(ctx, outputs, &task)
		options.Provide = func(e *files.Entry, dir *os.Root, name string) (bool, error) {
			if keep, err := edits.wouldUndoEdit(e, dir, name); !keep {
				return false, err
			}
			keptFiles.Add(1)
			keptBytes.Add(e.Size)
			return true, nil
		}
	}
	err = t.move(ctx, tree, func(progress files.Progress) error {
		options.Progress = progress
		return tree.Extract(ctx, root, get, options)
	})
	if err != nil {
		return err
	}
	result.Dir = filepath.Join(dir, name)
	result.Bytes = tree.Size() - keptBytes.Load()
	for _, e := range tree.Entries {
		if !e.Mode.IsDir() {
			result.Files++
		}
	}
	result.Files -= int(keptFiles.Load())
	return nil
}
