package e2e

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// A leader that is cut off goes on answering for a while after its successor has
// taken writes. Billet must not believe it, and readers must get past it.
func TestACutOffLeaderIsNotBelieved(t *testing.T) {
	t.Parallel()
	c := harness.StartReplicated(t, harness.Config{})
	var stores [3]*streams.Store
	for i, address := range c.Addresses {
		nc, err := bus.Connect(address, bus.AsWorker("w"))
		expect.NoError(t, err)
		t.Cleanup(nc.Close)
		expect.Eventually(t, func() (err error) {
			stores[i], err = streams.Open(c.Context(), nc, pool, streams.Options{})
			return err
		})
	}
	name := c.AwaitStreamReplicas(3)
	old := slices.IndexFunc(c.Servers[:], func(p *harness.Process) bool { return p.Name == name })
	majority := stores[(old+1)%3]
	write := func(after uint64) {
		expect.Eventually(t, func() error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second/2)
			defer cancel()
			if err := majority.AppendLedger(ctx, []byte("record"), after); !errors.Is(err, streams.ErrFenced) {
				return err
			}
			last, err := majority.LastFrom(ctx, bus.Ledger, 0) // An earlier try has landed.
			return expect.That(last > after, "the ledger ends at %d: %v", last, err)
		})
	}

	// With so many consumers, some are all but sure to live on the old leader.
	const readers = 12
	read := make(chan uint64, 2*readers)
	for range readers {
		go func() {
			for msg, err := range majority.Tail(t.Context(), bus.Ledger, 1) {
				read <- msg.Seq
				if msg.Seq == 2 || err != nil {
					return
				}
			}
		}()
	}
	awaitReaders := func(want uint64) {
		for range readers {
			select {
			case got := <-read:
				expect.NoError(t, expect.That(got == want, "a reader got record %d, not %d", got, want))
			case <-time.After(expect.Timeout):
				t.Fatalf("a reader never got record %d", want)
			}
		}
	}
	write(0)
	awaitReaders(1)
	(&faults{Replicated: c}).split(old, old+1, old+2).cause()
	write(1)

	brief := func() context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second/2)
		t.Cleanup(cancel)
		return ctx
	}
	if last, err := stores[old].LastFrom(brief(), bus.Ledger, 0); !streams.Unanswered(err) {
		t.Errorf("behind the cut, the ledger ends at %d: %v", last, err)
	}
	if record, err := stores[old].LedgerRecord(brief(), 2); !streams.Unanswered(err) {
		t.Errorf("behind the cut, record 2 is %q: %v", record, err)
	}
	awaitReaders(2)
}

func TestEveryoneLeavesAServerThatIsCutOff(t *testing.T) {
	t.Parallel()
	c := harness.StartReplicated(t, harness.Config{WorkerFlags: []string{"--host-timeout", "5s"}})
	// The worker, the agent and the client are steered to the first server.
	var cutProxies []*harness.Proxy
	onlyFirstServer := func() string {
		second := c.StartProxyTo(c.Addresses[1])
		third := c.StartProxyTo(c.Addresses[2])
		cutProxies = append(cutProxies, second, third)
		forAll([]*harness.Proxy{second, third}, (*harness.Proxy).Cut)()
		return "nats://" + c.Addresses[0] + "," + second.URL + "," + third.URL
	}
	// Only some server is known to listen yet.
	steered := client.Config{Server: onlyFirstServer(), Name: harness.ClientName, Options: []nats.Option{nats.DontRandomize()}}
	expect.Eventually(t, func() (err error) {
		c.Client, err = client.Connect(c.Context(), steered)
		return err
	})
	t.Cleanup(c.Client.Close)
	c.AddWorker("--server", onlyFirstServer())
	c.AwaitHost(c.AddAgent("--server", onlyFirstServer()), api.HostUp)
	c.AwaitStreamReplicas(3)

	forAll(cutProxies, (*harness.Proxy).Restore)()
	(&faults{Replicated: c}).split(0, 1, 2).cause()
	task := c.QuickTask("across")
	task.Retries = 5
	c.Submit(task)
	c.AwaitState(task.ID, api.Succeeded)
}
