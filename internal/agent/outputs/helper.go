package outputs

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
)

// HelperName is the argv[0] of the process that reads an attempt's outputs.
const HelperName = "billet-outputs"

// RunHelper is the main function of that process. It ends when its agent does.
func RunHelper([]string) error {
	in := bufio.NewReader(os.Stdin)
	var job Job
	if err := codec.ReadFrame(in, new(bytes.Buffer), &job); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	widenPipe(os.Stdout)
	agent := &agentStore{out: frameWriter{pipe: os.Stdout}}
	go func() {
		defer cancel()
		agent.readReplies(in)
	}()
	result, err := send(ctx, job, agent)
	if err != nil {
		return agent.out.write(request{Error: err.Error()})
	}
	return agent.out.write(request{Result: &result})
}

func send(ctx context.Context, job Job, agent *agentStore) (Result, error) {
	if job.hasOverlay() {
		if err := job.Dir.MountEnded(job.Key); err != nil {
			return Result{}, err
		}
	}
	if job.confined() {
		if err := sandbox.Confine(job.Policy); err != nil {
			return Result{}, err
		}
	}
	if err := job.User.Become(); err != nil {
		return Result{}, err
	}
	if job.Workdir != "" && job.Dir.Contains(job.Workdir) {
		return Result{}, errors.New("the workdir leads into the agent's data directory")
	}
	root, err := os.OpenRoot(job.Path())
	if err != nil {
		return Result{}, err
	}
	defer root.Close()
	source, missing, err := files.ScanOutputs(ctx, root, job.Patterns)
	if err != nil {
		return Result{}, err
	}
	agent.check = func() error { return checkNotAgents(job, source) }
	err = source.Send(ctx, agent, func(done, total int64) { _ = agent.out.write(request{Done: done, Total: total}) })
	return Result{Manifest: source.Manifest, Missing: missing}, err
}

// checkNotAgents refuses outputs in the agent's data directory, which may lie beneath a workdir.
func checkNotAgents(job Job, source *files.Source) error {
	if job.Workdir == "" {
		return nil
	}
	top, err := filepath.EvalSymlinks(job.Workdir)
	if err != nil {
		return err
	}
	private := job.Dir.Resolved() + "/"
	for i := range source.Entries {
		if e := &source.Entries[i]; strings.HasPrefix(filepath.Join(top, source.LocalPath(e)), private) {
			return fmt.Errorf("%q is in the agent's data directory", e.Path)
		}
	}
	return nil
}

// agentStore is the pool's store, as the helper reaches it through its agent.
type agentStore struct {
	out frameWriter
	// check vets what has been scanned. Each scan is followed by Missing before anything is sent.
	check  func() error
	lastID atomic.Int64
	// waiting maps the IDs of requests to the channels for their replies.
	waiting sync.Map
}

func (a *agentStore) readReplies(in io.Reader) {
	for {
		var r reply
		if codec.ReadFrame(in, new(bytes.Buffer), &r) != nil {
			return
		}
		if waiter, ok := a.waiting.LoadAndDelete(r.ID); ok {
			waiter.(chan reply) <- r
		}
	}
}

func (a *agentStore) call(ctx context.Context, r request) (protocol.MissingReply, error) {
	r.ID = int(a.lastID.Add(1))
	answered := make(chan reply, 1)
	a.waiting.Store(r.ID, answered)
	if err := a.out.write(r); err != nil {
		return protocol.MissingReply{}, err
	}
	select {
	case <-ctx.Done():
		return protocol.MissingReply{}, ctx.Err()
	case answer := <-answered:
		if answer.Failure != nil {
			return protocol.MissingReply{}, answer.Failure
		}
		return answer.Missing, nil
	}
}

func (a *agentStore) Missing(ctx context.Context, chunks []protocol.Digest) (protocol.MissingReply, error) {
	if err := a.check(); err != nil {
		return protocol.MissingReply{}, err
	}
	return a.call(ctx, request{Missing: chunks})
}

func (a *agentStore) Put(ctx context.Context, chunk protocol.Digest, compressed []byte) error {
	_, err := a.call(ctx, request{Put: chunk, Data: compressed})
	return err
}

func (a *agentStore) Commit(ctx context.Context, manifest protocol.Digest) error {
	_, err := a.call(ctx, request{Commit: manifest})
	return err
}
