package client_test

import (
	"bytes"
	"errors"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/nettest"
)

func TestNoServerNamesTheAddressWithoutItsPassword(t *testing.T) {
	url := nettest.ClosedPort(t)
	_, err := client.Connect(t.Context(), client.Config{Server: strings.Replace(url, "//", "//ann:secret@", 1)})
	if !errors.Is(err, client.ErrNoServer) || !strings.Contains(err.Error(), url) || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}

func TestNoWorkerMeansNothingWasStored(t *testing.T) {
	p := newPool(t)
	doc := api.Document{Tasks: []api.Task{shell("a", "true")}}
	c := p.client(client.Config{})
	if _, err := c.Submit(p.ctx, doc); !errors.Is(err, client.ErrNoWorker) || !strings.Contains(err.Error(), "does not know the pool") {
		t.Errorf("before any worker: %v", err)
	}

	// The inbox now exists, and would take the document.
	p.worker(scheduler.Config{})()
	c.SetTimeout(shortTimeout)
	_, err := c.Submit(p.ctx, doc)
	if !errors.Is(err, client.ErrNoWorker) || errors.Is(err, client.ErrStored) || strings.Contains(err.Error(), "does not know the pool") {
		t.Errorf("after the worker left: %v", err)
	}
	if _, err := c.Wait(p.ctx, "a"); !errors.Is(err, client.ErrNoWorker) {
		t.Errorf("a wait that was never answered gave %v", err)
	}

	p.worker(scheduler.Config{})
	c = p.client(client.Config{})
	receipt, err := c.Submit(p.ctx, api.Document{Tasks: []api.Task{shell("b", "true")}})
	p.check(err)
	// Had the probe for the pool been stored, the first event would reject it.
	if e := take(p, c.Events(p.ctx, client.Beginning), 1)[0]; receipt.Sequence != 1 || e.Task != "b" {
		t.Errorf("the next submission is number %d, and the first event %+v", receipt.Sequence, e)
	}
}

func TestADocumentStoredWithoutAWorkerSaysSoAndRuns(t *testing.T) {
	p := newPool(t)
	stop := p.worker(scheduler.Config{})
	c := p.client(client.Config{})
	p.check(c.Ping(p.ctx))
	stop()
	c.SetTimeout(shortTimeout)
	receipt, err := c.Submit(p.ctx, api.Document{Tasks: []api.Task{shell("", "true")}})
	if !errors.Is(err, client.ErrStored) || !errors.Is(err, client.ErrNoWorker) || len(receipt.IDs) != 1 {
		t.Fatalf("got %+v and %v", receipt, err)
	}
	p.worker(scheduler.Config{})
	p.agent(agent.Config{})
	if ended, err := c.Wait(p.ctx, receipt.IDs...); err != nil || ended[0].State != api.Succeeded {
		t.Errorf("got %+v and %v", ended, err)
	}
}

// ackDropper breaks the connection in place of the first acknowledgement of a submission.
type ackDropper struct {
	net.Conn
	dropped *atomic.Bool
}

func (d ackDropper) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return ackDropper{conn, d.dropped}, err
}

func (d ackDropper) Read(p []byte) (int, error) {
	n, err := d.Conn.Read(p)
	if bytes.Contains(p[:n], []byte("billet_default_submissions")) && !d.dropped.Swap(true) {
		return 0, errors.Join(net.ErrClosed, d.Close())
	}
	return n, err
}

func TestALostAcknowledgementMakesNoSecondTask(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	c := p.client(client.Config{Options: []nats.Option{nats.SetCustomDialer(ackDropper{dropped: new(atomic.Bool)})}})
	receipt, err := c.Submit(p.ctx, api.Document{Tasks: []api.Task{shell("", "true")}})
	p.check(err)
	if ids := p.taskIDs(c, client.TaskFilter{}); receipt.Sequence != 2 || !slices.Equal(ids, receipt.IDs) {
		t.Errorf("the receipt is %+v, and the pool holds %q", receipt, ids)
	}
}

func TestAWaitOutlastsAnOutageAndTellsOfIt(t *testing.T) {
	p := newPool(t)
	stop := p.worker(scheduler.Config{})
	outages := make(chan error, 100)
	c := p.client(client.Config{OnOutage: func(err error) { outages <- err }})
	p.submit(c, shell("a", "true"))
	c.SetTimeout(shortTimeout)
	stop()
	waited := make(chan error, 1)
	go func() {
		_, err := c.Wait(p.ctx, "a")
		waited <- err
	}()
	if err := receive(p, outages); !errors.Is(err, client.ErrNoWorker) {
		t.Errorf("the outage was put down to %v", err)
	}
	// A call that began later has timed out, and the wait has not.
	if _, err := c.Status(p.ctx, "a"); !errors.Is(err, client.ErrNoWorker) || len(waited) > 0 {
		t.Fatalf("Status gave %v, and %d waits have ended", err, len(waited))
	}
	p.worker(scheduler.Config{})
	p.agent(agent.Config{})
	p.check(receive(p, outages))
	p.check(receive(p, waited))
}

func TestAPoolThatStartedAfreshIsNotWaitedForInVain(t *testing.T) {
	p := newPool(t)
	stop := p.worker(scheduler.Config{})
	c := p.client(client.Config{})
	p.submit(c, shell("a", "true"))
	c.SetTimeout(shortTimeout)
	stop()
	p.server.Stop()
	if err := c.Ping(p.ctx); !errors.Is(err, client.ErrNoServer) {
		t.Errorf("with the server gone: %v", err)
	}
	p.dir += "/afresh"
	p.startServer()
	p.worker(scheduler.Config{})
	if _, err := c.Wait(p.ctx, "a"); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("got %v", err)
	}
}
