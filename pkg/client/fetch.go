package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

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
// a link, or outside what the task names as its outputs, and no directory is replaced.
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
			if err := t.fetchTask(ctx, outputs, status.Outputs, cmp.Or(dir, "."), &fetched[i]); err != nil {
				return fmt.Errorf("fetch the outputs of task %s: %w", outputs.Task, err)
			}
			return nil
		})
	}
	return fetched, group.Wait()
}

func (t *transfer) listOutputs(ctx context.Context, request protocol.OutputsRequest) ([]protocol.TaskOutputs, error) {
	var all []protocol.TaskOutputs
	for {
		reply, err := ask(ctx, &t.store, protocol.OpFilesOutputs, &request)
		if err != nil {
			return nil, err
		}
		all = append(all, reply.Outputs...)
		if reply.Page == "" {
			return all, nil
		}
		request.Page = reply.Page
	}
}

// fetchTask writes one task's outputs. The patterns come from the worker, and the tree from a host, which is not trusted.
func (t *transfer) fetchTask(ctx context.Context, outputs protocol.TaskOutputs, patterns []string, dir string, result *Fetched) error {
	get := t.store.getter(protocol.Tree{Owner: outputs.Owner, Manifest: outputs.Manifest})
	tree, err := files.Load(ctx, outputs.Manifest, get)
	if err != nil {
		return err
	}
	if err := tree.CheckOutputs(patterns); err != nil {
		return err
	}
	root, err := openTarget(dir, cmp.Or(outputs.Dir, "."))
	if err != nil {
		return err
	}
	defer root.Close()
	if overwritesRepository(tree, patterns, root) {
		return errors.New("they have a .git, which would overwrite the repository here: fetch to another place")
	}
	err = t.move(ctx, tree, func(progress files.Progress) error {
		return tree.Extract(ctx, root, get, files.ExtractOptions{Into: files.InUse, Progress: progress})
	})
	if err != nil {
		return err
	}
	result.Dir = filepath.Join(dir, outputs.Dir)
	result.Bytes = tree.Size()
	for _, e := range tree.Entries {
		if !e.Mode.IsDir() {
			result.Files++
		}
	}
	return nil
}

// openTarget opens dir/beneath, which cannot lead out of dir, and creates what is missing of it.
func openTarget(dir, beneath string) (*os.Root, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil || beneath == "." {
		return root, err
	}
	defer root.Close()
	if err := root.MkdirAll(beneath, 0o777); err != nil {
		return nil, err
	}
	return root.OpenRoot(beneath)
}

// overwritesRepository reports whether a .git that only a wildcard or "." names would be written over a
// local one. That happens when a task runs "git init" in its copy of a working copy.
func overwritesRepository(tree *files.Tree, patterns []string, root *os.Root) bool {
	named := slices.ContainsFunc(patterns, func(pattern string) bool { return strings.HasPrefix(path.Clean(pattern)+"/", ".git/") })
	if named || tree.Find(".git") == nil {
		return false
	}
	_, err := root.Lstat(".git")
	return err == nil
}
