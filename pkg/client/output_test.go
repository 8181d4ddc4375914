package client_test

import (
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
)

func TestOutputFollowsRetriesOrReadsOneAttempt(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	c := p.client(client.Config{})
	task := shell("flaky", `echo out $BILLET_ATTEMPT; echo err $BILLET_ATTEMPT >&2; test $BILLET_ATTEMPT = 3`)
	task.Retries = 5
	p.submit(c, task)
	expect := func(opts client.OutputOptions, state api.TaskState, want string) {
		t.Helper()
		var stdout, stderr strings.Builder
		status, err := c.Output(p.ctx, "flaky", &stdout, &stderr, opts)
		p.check(err)
		if status.State != state || stdout.String() != want || stderr.String() != strings.ReplaceAll(want, "out", "err") {
			t.Errorf("%+v: %s, with stdout %q and stderr %q", opts, status.State, &stdout, &stderr)
		}
	}
	expect(client.OutputOptions{}, api.Pending, "")

	p.agent(agent.Config{})
	var attempts []int
	expect(client.OutputOptions{Attempt: 1, Follow: true, OnAttempt: func(n int) { attempts = append(attempts, n) }},
		api.Succeeded, "out 1\nout 2\nout 3\n")
	if !slices.Equal(attempts, []int{1, 2, 3}) {
		t.Errorf("told of attempts %v", attempts)
	}
	expect(client.OutputOptions{}, api.Succeeded, "out 3\n")
	expect(client.OutputOptions{Attempt: 2}, api.Succeeded, "out 2\n")
	if _, err := c.Output(p.ctx, "flaky", io.Discard, io.Discard, client.OutputOptions{Attempt: 4}); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("an attempt that never was gave %v", err)
	}
}

func TestEveryByteOfOutputIsCopiedOrCountedAsDropped(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	stopAgent := p.agent(agent.Config{OutputLimit: 1 << 20})
	c := p.client(client.Config{})
	_, err := c.Wait(p.ctx, p.submit(c, shell("loud", "yes | head -c 3000000"))...)
	p.check(err)
	var stdout, stderr strings.Builder
	_, err = c.Output(p.ctx, "loud", &stdout, &stderr, client.OutputOptions{})
	if !errors.Is(err, client.ErrIncomplete) || errors.Is(err, client.ErrUnavailable) {
		t.Errorf("output with a gap gave %v", err)
	}
	mark := regexp.MustCompile(`(\d+) bytes of stdout were dropped`).FindStringSubmatch(stderr.String())
	if mark == nil || mark[1] != strconv.Itoa(3000000-stdout.Len()) {
		t.Errorf("copied %d bytes, with stderr %q", stdout.Len(), &stderr)
	}

	stopAgent()
	var stored strings.Builder
	_, err = c.Output(p.ctx, "loud", &stored, io.Discard, client.OutputOptions{})
	if !errors.Is(err, client.ErrIncomplete) || errors.Is(err, client.ErrUnavailable) || stored.String() != stdout.String() {
		t.Errorf("the store gave %d of the host's %d bytes: %v", stored.Len(), stdout.Len(), err)
	}
	p.removeStoredOutput()
	c.SetTimeout(shortTimeout)
	for _, follow := range []bool{false, true} {
		status, err := c.Output(p.ctx, "loud", io.Discard, io.Discard, client.OutputOptions{Follow: follow})
		if !errors.Is(err, client.ErrUnavailable) || !errors.Is(err, client.ErrIncomplete) || status.State != api.Succeeded {
			t.Errorf("with the agent gone and Follow %t: %s, %v", follow, status.State, err)
		}
	}
}

// removeStoredOutput leaves the hosts with the only copy.
func (p *pool) removeStoredOutput() {
	nc, err := nats.Connect(p.url)
	p.check(err)
	defer nc.Close()
	js, err := jetstream.New(nc)
	p.check(err)
	p.check(js.DeleteStream(p.ctx, bus.Pool(api.DefaultPool).StreamName("logs")))
}

// A short task can end, retries and all, before billet run first asks for its status.
func TestAFollowerOfATaskThatHasJustEndedOutlastsARestartOfTheAgent(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	cfg := agent.Config{DataDir: p.TempDir()}
	stopAgent := p.untilCleanup(serveAgent(p.url, cfg))
	c := p.client(client.Config{})
	c.SetTimeout(time.Minute)
	task := shell("short", "echo $BILLET_ATTEMPT; test $BILLET_ATTEMPT = 2")
	task.Retries = 1
	_, err := c.Wait(p.ctx, p.submit(c, task)...)
	p.check(err)
	stopAgent()
	p.removeStoredOutput()

	nc, err := nats.Connect(p.url)
	p.check(err)
	defer nc.Close()
	tries := make(chan *nats.Msg, 100)
	_, err = nc.ChanSubscribe(bus.Pool(api.DefaultPool).Query("ann.b", "output"), tries)
	p.check(errors.Join(err, nc.Flush()))
	var stdout strings.Builder
	copied := make(chan error, 1)
	go func() {
		_, err := c.Output(p.ctx, "short", &stdout, io.Discard, client.OutputOptions{Attempt: 1, Follow: true})
		copied <- err
	}()
	for range 4 {
		select {
		case <-tries:
		case err := <-copied:
			t.Fatalf("it gave up with %v", err)
		}
	}
	p.untilCleanup(serveAgent(p.url, cfg))
	if err := receive(p, copied); err != nil || stdout.String() != "1\n2\n" {
		t.Errorf("copied %q, %v", &stdout, err)
	}
}
