package e2e

import (
	"bytes"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// commitBlocker is a proxy for one worker. Once armed, it holds back the commit that changes a
// replica's role, and all that follows it.
type commitBlocker struct {
	url                      string
	armed, blocking, refused atomic.Bool
	released                 chan struct{}
}

// observedWriter passes each write to observe before it is made.
type observedWriter struct {
	io.Writer
	observe func([]byte)
}

func (w observedWriter) Write(data []byte) (int, error) {
	w.observe(data)
	return w.Writer.Write(data)
}

func startCommitBlocker(c *harness.Cluster) *commitBlocker {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(c.T, err)
	blocker := &commitBlocker{url: "nats://" + listener.Addr().String(), released: make(chan struct{})}
	ended := c.T.Context().Done()
	toServer := func(data []byte) {
		if blocker.armed.Load() && bytes.Contains(data, []byte(".ledger ")) && bytes.Contains(data, []byte(api.EventRoleChanged)) {
			blocker.blocking.Store(true)
			select {
			case <-blocker.released:
			case <-ended:
			}
		}
	}
	toWorker := func(data []byte) {
		if blocker.blocking.Load() && bytes.Contains(data, []byte("wrong last sequence")) {
			blocker.refused.Store(true)
		}
	}
	var running sync.WaitGroup
	running.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			defer near.Close()
			far, err := net.Dial("tcp", strings.TrimPrefix(c.URL, "nats://"))
			if err != nil {
				return
			}
			defer far.Close()
			running.Go(func() { _, _ = io.Copy(observedWriter{far, toServer}, near) })
			running.Go(func() { _, _ = io.Copy(observedWriter{near, toWorker}, far) })
		}
	})
	c.T.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	return blocker
}

func TestAPausedWritersCommitOfATopRoleIsRejected(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{})
	blocker := startCommitBlocker(c)
	others := slices.Clone(c.Workers)
	c.WorkerFlags = []string{"--server", blocker.url}
	pausedWriter := c.AddWorker()
	for _, w := range others {
		w.Stop()
	}
	c.Deploy(c.ScriptedService("db", 1, 1))
	first := c.AwaitSettled("db").Leaders()[0]
	others[0].Start()

	// The commit that follows the leader's stepping down names the next leader.
	stepDown := c.Stall("role", first.Host)
	from := len(c.Marks())
	c.Drain(first.Host)
	c.AwaitReplicaMark(from, "to-"+harness.Follower, first.Host)
	blocker.armed.Store(true)
	stepDown()
	expect.Eventually(t, func() error { return expect.That(blocker.blocking.Load(), "the writer does not hand the role on") })
	pausedWriter.Pause()

	// Its successor hands the role on, and then on again, so the held commit is outdated.
	c.Writer()
	second := c.AwaitSettled("db").Leaders()[0]
	c.Retry(func() error { return c.Client.Undrain(c.Context(), first.Host) })
	c.Drain(second.Host)
	before := c.AwaitSettled("db")
	events := len(c.EventsSince(0))

	close(blocker.released)
	expect.Eventually(t, func() error { return expect.That(blocker.refused.Load(), "the server has not refused the stale write") })
	resumeDeposed(t, pausedWriter)
	if late := c.EventsSince(events).OfKind(api.EventRoleChanged); len(late) > 0 {
		t.Errorf("the stale write gave %+v", late)
	}
	if after := c.AwaitSettled("db"); after.String() != before.String() || len(after.Leaders()) != 1 {
		t.Errorf("the replicas were\n%sand are\n%s", before, after)
	}
	c.CheckOneLeader()
}
