package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/files/inputs"
	"github.com/billet-sched/billet/internal/platform/peer"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// maxUploads bounds how often a document's files are sent, if the store loses them before the document arrives.
const maxUploads = 3

// inputLists returns where each task and service of a document has its inputs.
func inputLists(doc api.Document) []*[]api.Input {
	var lists []*[]api.Input
	for i := range doc.Tasks {
		if len(doc.Tasks[i].Inputs) > 0 {
			lists = append(lists, &doc.Tasks[i].Inputs)
		}
	}
	for i := range doc.Services {
		if len(doc.Services[i].Inputs) > 0 {
			lists = append(lists, &doc.Services[i].Inputs)
		}
	}
	return lists
}

func hasLocalInputs(doc api.Document) bool {
	return slices.ContainsFunc(inputLists(doc), func(list *[]api.Input) bool {
		return slices.ContainsFunc(*list, func(in api.Input) bool { return in.Path != "" })
	})
}

// submitWithFiles stores a document's files, and submits the document with their digests in place of their paths.
func (c *Client) submitWithFiles(ctx context.Context, doc api.Document, receipt Receipt) (Receipt, error) {
	for upload := 1; ; upload++ {
		stored, err := c.upload(ctx, doc)
		if failure, refused := errors.AsType[*protocol.Failure](err); refused && failure.Code == protocol.NoRoom {
			err = errorOf(err.Error(), err, ErrFull)
		}
		if err != nil {
			return Receipt{}, fmt.Errorf("nothing was submitted: %w", err)
		}
		result, err := c.submitValid(ctx, stored, receipt)
		rejected, isRejected := errors.AsType[*RejectedError](err)
		if !isRejected || rejected.code != protocol.CodeMissingFiles || upload == maxUploads {
			return result, err
		}
	}
}

// upload returns a copy of the document whose inputs are in the store.
func (c *Client) upload(ctx context.Context, doc api.Document) (api.Document, error) {
	doc.Tasks = slices.Clone(doc.Tasks)
	doc.Services = slices.Clone(doc.Services)
	local, err := inputs.Find(c.inputDir, inputLists(doc))
	if err != nil {
		return doc, err
	}
	if err := peer.CheckSecret(c.nc, "the files"); err != nil {
		return doc, err
	}
	// A pool that is not there is reported before a long scan.
	if err := c.Ping(ctx); err != nil {
		return doc, err
	}
	t := c.beginTransfer(true)
	defer t.end()
	sources, err := local.Scan(ctx)
	if err != nil {
		return doc, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(treesAtOnce)
	for _, source := range sources {
		group.Go(func() error {
			return t.move(ctx, &source.Tree, func(progress files.Progress) error { return source.Send(ctx, &t.store, progress) })
		})
	}
	if err := group.Wait(); err != nil {
		return doc, err
	}
	local.Replace()
	return doc, nil
}
