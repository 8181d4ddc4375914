package scheduler

import (
	"context"
	"errors"
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/filestore"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// This file joins the file store to the writer: the store reads the state through the
// loop, and the loop has the store check the trees that submissions and reports name.

func (w *writer) newFileStore() *filestore.Store {
	return filestore.New(filestore.Config{
		Conn: w.Conn, Pool: w.pool, Streams: w.store, Writer: w, Log: w.Log, Limits: w.Storage.Files,
		Beside: w.queries.Logs.Serve,
	})
}

// Read implements filestore.Writer.
func (w *writer) Read(ctx context.Context, read func(filestore.State)) error {
	done := make(chan struct{})
	if !send(ctx, w.reads, func() {
		read(w.state)
		close(done)
	}) {
		return ctx.Err()
	}
	<-done
	if w.reconnected() {
		return errReconnect
	}
	return nil
}

// InboxEnd implements filestore.Writer.
func (w *writer) InboxEnd(ctx context.Context) (protocol.Cursor, error) {
	submissions, submissionsErr := w.lastSeq(ctx, bus.Submissions, 0)
	control, controlErr := w.lastSeq(ctx, bus.Control, 0)
	return protocol.Cursor{Submissions: submissions, Control: control}, errors.Join(submissionsErr, controlErr)
}

// Confirm implements filestore.Writer. A successor begins with a commit, which takes the ledger beyond this writer's head.
func (w *writer) Confirm(ctx context.Context) error {
	last, err := w.lastSeq(ctx, bus.Ledger, 0)
	if err != nil {
		return err
	}
	var head uint64
	if err := w.Read(ctx, func(filestore.State) { head = w.head.Seq }); err != nil {
		return err
	}
	if last > head {
		return ledger.ErrDeposed
	}
	return nil
}

// storedInputs returns the manifests that the tasks and services of some documents name.
func storedInputs(documents []api.Decoded) (manifests []protocol.Digest) {
	add := func(inputs []api.Input) {
		for _, in := range inputs {
			if in.Manifest != "" {
				manifests = append(manifests, protocol.Digest(in.Manifest))
			}
		}
	}
	for i := range documents {
		doc := &documents[i].Document
		for i := range doc.Tasks {
			add(doc.Tasks[i].Inputs)
		}
		for i := range doc.Services {
			add(doc.Services[i].Inputs)
		}
	}
	slices.Sort(manifests)
	return slices.Compact(manifests)
}

// holdInputs runs in the loop. It gives an error to each document that names files which its owner has not committed.
func (w *writer) holdInputs(s *core.State, m core.Submission) {
	for i := range m.Documents {
		if d := &m.Documents[i]; d.Err == nil {
			d.Err = w.holdDocument(s, m.Client, &d.Document)
		}
	}
}

func (w *writer) holdDocument(s *core.State, client string, doc *api.Document) error {
	held := map[protocol.Tree]bool{}
	lacks := func(owner string, inputs []api.Input) bool {
		return slices.ContainsFunc(inputs, func(in api.Input) bool {
			tree := protocol.Tree{Owner: owner, Manifest: protocol.Digest(in.Manifest)}
			held[tree] = held[tree] || in.Manifest == "" || w.files.HoldInputs(tree)
			return !held[tree]
		})
	}
	missing := core.Refuse(protocol.CodeMissingFiles,
		"the pool's store does not have an input's files from %s: submit the input by its path again", client)
	for i := range doc.Tasks {
		if lacks(client, doc.Tasks[i].Inputs) {
			return missing
		}
	}
	for i := range doc.Services {
		spec := &doc.Services[i]
		if len(spec.Inputs) == 0 {
			continue
		}
		// A service stays its owner's when an administrator updates it, and its hosts read only the owner's files.
		existing, ok := s.Service(spec.Name)
		if ok && existing.Owner != client {
			if s.MayTouch(client, existing.Owner) && lacks(existing.Owner, spec.Inputs) {
				return core.Refuse(protocol.CodeForbidden,
					"service %s belongs to %s, and only its owner can send it other files", spec.Name, existing.Owner)
			}
		} else if lacks(client, spec.Inputs) {
			return missing
		}
	}
	return nil
}

// holdOutputs runs in the loop. An attempt's outputs are only a tree that the attempt itself has committed,
// since its host could otherwise pass off any of the owner's trees as outputs, and read it as a later task's input.
func (w *writer) holdOutputs(s *core.State, host string, reports []protocol.Report) {
	for i := range reports {
		r := &reports[i]
		if r.Outputs == "" {
			continue
		}
		owner, active := s.MayStoreOutputs(host, r.Key)
		if active && !w.files.HoldOutputs(protocol.Tree{Owner: owner, Manifest: r.Outputs}, host, r.Key) {
			r.Outputs = ""
		}
	}
}
