package client_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
)

// copyTask returns a task that takes a new file of random bytes, and gives it back as "copy".
func (p *pool) copyTask(size int) (task api.Task, content string) {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	file := filepath.Join(p.TempDir(), "data")
	p.check(os.WriteFile(file, data, 0o644))
	task = shell("copy", "cp data copy")
	task.Inputs = []api.Input{{Path: file}}
	task.Outputs = []string{"copy"}
	return task, string(data)
}

// midway returns an OnTransfer that calls do once, when part of a transfer is done.
func midway(do func()) func(client.Transfer) {
	once := sync.OnceFunc(do)
	return func(t client.Transfer) {
		if t.Done > 0 && t.Done < t.Total {
			once()
		}
	}
}

func TestOnlyWhatThePoolLacksIsUploaded(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	var last client.Transfer
	c := p.client(client.Config{OnTransfer: func(t client.Transfer) { last = t }})
	task, _ := p.copyTask(1 << 20)
	p.submit(c, task)
	if !last.Upload || !last.Ended || last.Done != last.Total || last.Done < 1<<20 {
		t.Errorf("the first upload ended with %+v", last)
	}
	if task.Inputs[0].Path == "" {
		t.Errorf("the caller's inputs became %+v", task.Inputs)
	}
	p.submit(c, task)
	if last != (client.Transfer{Upload: true, Ended: true}) {
		t.Errorf("the second upload ended with %+v", last)
	}
}

func TestNothingIsQueuedWithoutItsFiles(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	c := p.client(client.Config{OnTransfer: midway(cancel)})
	task, _ := p.copyTask(8 << 20)
	missing := api.Task{Command: []string{"true"}, Inputs: []api.Input{{Path: "no-such-file"}}}

	_, err := c.Submit(ctx, api.Document{Tasks: []api.Task{task, missing}})
	if !errors.Is(err, fs.ErrNotExist) || ctx.Err() != nil {
		t.Errorf("a missing input gave %v, and the upload's context has %v", err, ctx.Err())
	}
	_, err = c.Submit(ctx, api.Document{Tasks: []api.Task{task}})
	if !errors.Is(err, context.Canceled) || errors.Is(err, client.ErrStored) || errors.Is(err, client.ErrUnconfirmed) {
		t.Errorf("an interrupted upload gave %v", err)
	}
	if _, err := c.Status(p.ctx, task.ID); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("the task's status gave %v", err)
	}
}

func TestTransfersOutlastTheirWorker(t *testing.T) {
	p := newPool(t)
	stopWorker := p.worker(scheduler.Config{})
	p.agent(agent.Config{})
	// interrupted runs a transfer, and holds it part of the way while the worker is replaced.
	interrupted := func(transfer func(*client.Client) error) {
		reached, replaced, ended := make(chan bool, 1), make(chan bool), make(chan error, 1)
		c := p.client(client.Config{OnTransfer: midway(func() {
			reached <- true
			<-replaced
		})})
		go func() { ended <- transfer(c) }()
		receive(p, reached)
		stopWorker()
		close(replaced)
		stopWorker = p.worker(scheduler.Config{})
		p.check(receive(p, ended))
	}
	task, content := p.copyTask(12 << 20)
	interrupted(func(c *client.Client) error {
		if _, err := c.Submit(p.ctx, api.Document{Tasks: []api.Task{task}}); err != nil {
			return err
		}
		_, err := c.Wait(p.ctx, task.ID)
		return err
	})
	dir := t.TempDir()
	interrupted(func(c *client.Client) error {
		_, err := c.Fetch(p.ctx, task.ID, dir, client.FetchOptions{})
		return err
	})
	if got, err := os.ReadFile(dir + "/copy"); err != nil || string(got) != content {
		t.Errorf("the copy has %d of %d bytes, or other ones: %v", len(got), len(content), err)
	}
}

func TestFilesThatTheStoreLosesBeforeTheDocumentArrivesAreSentAgain(t *testing.T) {
	p := newPool(t)
	stopWorker := p.worker(scheduler.Config{})
	nc, err := nats.Connect(p.url)
	p.check(err)
	defer nc.Close()
	js, err := jetstream.New(nc)
	p.check(err)
	loseFiles := func() {
		stopWorker()
		stream, err := js.Stream(p.ctx, bus.Pool(api.DefaultPool).StreamName(streams.Files))
		p.check(err)
		p.check(stream.Purge(p.ctx))
		p.worker(scheduler.Config{})
		// The worker checks no document until it has read its store, which another upload proves.
		other, _ := p.copyTask(1)
		other.ID = "other"
		p.submit(p.client(client.Config{}), other)
	}
	var uploaded []int64
	c := p.client(client.Config{OnTransfer: func(t client.Transfer) {
		if !t.Ended {
			return
		}
		uploaded = append(uploaded, t.Done)
		if len(uploaded) == 1 {
			loseFiles()
		}
	}})
	task, _ := p.copyTask(1000)
	p.submit(c, task)
	if len(uploaded) != 2 || uploaded[1] < 1000 {
		t.Errorf("the uploads took %v bytes, want the whole file twice", uploaded)
	}
}

func TestAWorkerWithoutAFileStoreIsNamedAsTheCause(t *testing.T) {
	p := newPool(t)
	nc, err := nats.Connect(p.url)
	p.check(err)
	defer nc.Close()
	// These are the answers of the first release.
	_, err = nc.Subscribe(bus.Pool(api.DefaultPool).Query("ann.b", "*"), func(msg *nats.Msg) {
		var reply any = protocol.EmptyReply{}
		if !strings.HasSuffix(msg.Subject, ".ping") {
			reply = protocol.FailureReply{Failure: &protocol.Failure{Code: protocol.BadQuery, Message: `this worker knows no query "files-missing"`}}
		}
		_ = msg.Respond(codec.MustMarshal(reply))
	})
	p.check(errors.Join(err, nc.Flush()))
	task, _ := p.copyTask(1)
	_, err = p.client(client.Config{}).Submit(p.ctx, api.Document{Tasks: []api.Task{task}})
	if err == nil || !strings.Contains(err.Error(), "too old to store files") {
		t.Errorf("got %v", err)
	}
}
