// Package outputs stores the outputs of an attempt that has ended.
//
// A helper process reads them. It runs as the tasks' user, and without what sandboxes hide, so the kernel lets it read
// nothing that the task could not. It has no credentials, and the agent passes its requests on to the store.
package outputs

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"sync"

	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/reexec"
	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
)

// Job says which outputs to store.
type Job struct {
	Dir      workdir.Layout `json:"dir"`
	Key      string         `json:"key"`
	Patterns []string       `json:"patterns"`
	// Workdir is empty if the attempt ran in its own directory.
	Workdir string         `json:"workdir,omitempty"`
	User    *taskuser.User `json:"user,omitempty"`
	// Policy is that of the attempt's sandbox.
	Policy sandbox.Policy `json:"policy"`
}

// Path returns the directory that holds the outputs.
func (j Job) Path() string {
	if j.Workdir != "" {
		return j.Workdir
	}
	return j.Dir.Work(j.Key)
}

// confined reports whether the helper must see no more than a sandbox does. An attempt's own directory holds nothing hidden.
func (j Job) confined() bool { return j.Workdir != "" && j.Policy.Mode != sandbox.Off }

func (j Job) hasOverlay() bool { return len(j.Dir.Layers(j.Key)) > 0 }

// Result describes outputs that have been stored.
type Result struct {
	Manifest protocol.Digest `json:"manifest,omitempty"`
	// Missing has the plainly named outputs that are not among them.
	Missing []files.Missing `json:"missing,omitempty"`
}

// request is a frame from the helper. One with an ID is a call of a files.Store's method, and gets a reply.
type request struct {
	ID      int               `json:"id,omitempty"`
	Missing []protocol.Digest `json:"missing,omitempty"`
	Put     protocol.Digest   `json:"put,omitempty"`
	Data    []byte            `json:"data,omitempty"`
	Commit  protocol.Digest   `json:"commit,omitempty"`
	// Done and Total are the progress.
	Done  int64 `json:"done,omitempty"`
	Total int64 `json:"total,omitempty"`
	// The last frame has Result or Error.
	Result *Result `json:"result,omitempty"`
	Error  string  `json:"error,omitempty"`
}

type reply struct {
	ID      int                   `json:"id"`
	Missing protocol.MissingReply `json:"missing"`
	Failure *protocol.Failure     `json:"failure,omitempty"`
}

// frameWriter lets several goroutines write frames to one pipe.
type frameWriter struct {
	mu   sync.Mutex
	pipe io.Writer
}

func (w *frameWriter) write(frame any) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return codec.WriteFrame(w.pipe, frame)
}

// ErrGone means that the attempt's directory has been removed, as it is if the attempt filled the disk.
var ErrGone = errors.New("the directory is gone")

// ErrHelper marks a helper that could not be started or has died. Another may succeed.
var ErrHelper = errors.New("the process that reads them failed")

// Store stores a job's outputs. It returns at once when ctx ends, even if the files' disk hangs.
func Store(ctx context.Context, job Job, store files.Store, progress files.Progress) (Result, error) {
	if _, err := os.Lstat(job.Dir.Work(job.Key)); job.Workdir == "" && errors.Is(err, fs.ErrNotExist) {
		return Result{}, ErrGone
	}
	binary, err := reexec.Binary()
	if err != nil {
		return Result{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cmd := exec.CommandContext(ctx, binary)
	cmd.Args = []string{HelperName}
	cmd.Env = []string{"GORACE=atexit_sleep_ms=0"}
	cmd.Dir = "/"
	cmd.SysProcAttr = helperAttributes(job.hasOverlay())
	if job.confined() {
		sandbox.Isolate(cmd.SysProcAttr)
	}
	replies, inErr := cmd.StdinPipe()
	requests, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return Result{}, fmt.Errorf("%w: %w", ErrHelper, err)
	}
	if err := cmd.Start(); err != nil {
		return Result{}, fmt.Errorf("%w: %w", ErrHelper, err)
	}
	context.AfterFunc(ctx, func() {
		_ = requests.Close()
		_ = cmd.Wait()
	})
	out := &frameWriter{pipe: replies}
	if err := out.write(job); err != nil {
		return Result{}, fmt.Errorf("%w: %w", ErrHelper, err)
	}
	return serve(ctx, bufio.NewReader(requests), out, store, progress)
}

// serve answers the helper's requests until its last frame.
func serve(ctx context.Context, in io.Reader, out *frameWriter, store files.Store, progress files.Progress) (Result, error) {
	// A request has no codec.Bulk, so decoding copies what it keeps, and one buffer serves every frame.
	var frame bytes.Buffer
	for {
		var r request
		err := codec.ReadFrame(in, &frame, &r)
		switch {
		case r.Result != nil:
			return *r.Result, nil
		case ctx.Err() != nil:
			return Result{}, ctx.Err()
		case err != nil:
			return Result{}, fmt.Errorf("%w: %w", ErrHelper, err)
		case r.Error != "":
			return Result{}, errors.New(r.Error)
		case r.ID == 0:
			progress(r.Done, r.Total)
		default:
			// If the reply cannot be written, neither can the next request be read.
			go func() { _ = out.write(call(ctx, store, r)) }()
		}
	}
}

func call(ctx context.Context, store files.Store, r request) reply {
	answer := reply{ID: r.ID}
	var err error
	switch {
	case r.Put != "":
		err = store.Put(ctx, r.Put, r.Data)
	case r.Commit != "":
		err = store.Commit(ctx, r.Commit)
	default:
		answer.Missing, err = store.Missing(ctx, r.Missing)
	}
	if err != nil && !errors.As(err, &answer.Failure) {
		answer.Failure = &protocol.Failure{Message: err.Error()}
	}
	return answer
}
