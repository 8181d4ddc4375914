package tests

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
)

// A leader that is cut off goes on answering for a while after its successor has
// taken writes. Billet must not believe it, and readers must get past it.
func TestACutOffLeaderIsNotBelieved(t *testing.T) {
	t.Parallel()
	c := newTrio(t, setup{})
	var stores [3]*streams.Store
	for i, address := range c.addresses {
		nc, err := bus.Connect(address, bus.AsWorker("w"))
		must(t, err)
		t.Cleanup(nc.Close)
		eventually(t, func() (err error) {
			stores[i], err = streams.Open(c.context(), nc, pool, streams.Options{})
			return err
		})
	}
	name := c.awaitCopies(3)
	old := slices.IndexFunc(c.servers[:], func(p *process) bool { return p.name == name })
	majority := stores[(old+1)%3]
	write := func(after uint64) {
		eventually(t, func() error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second/2)
			defer cancel()
			if err := majority.AppendLedger(ctx, []byte("record"), after); !errors.Is(err, streams.ErrFenced) {
				return err
			}
			last, err := majority.LastFrom(ctx, bus.Ledger, 0) // An earlier try has landed.
			return unless(last > after, "the ledger ends at %d: %v", last, err)
		})
	}

	// With so many consumers, some are all but sure to live on the old leader.
	const readers = 12
	read := make(chan uint64, 2*readers)
	for range readers {
		go func() {
			for msg, err := range majority.Tail(t.Context(), bus.Ledger, 1) {
				if read <- msg.Seq; msg.Seq == 2 || err != nil {
					return
				}
			}
		}()
	}
	awaitReaders := func(want uint64) {
		for range readers {
			select {
			case got := <-read:
				must(t, unless(got == want, "a reader got record %d, not %d", got, want))
			case <-time.After(patience):
				t.Fatalf("a reader never got record %d", want)
			}
		}
	}
	write(0)
	awaitReaders(1)
	(&faults{trio: c}).split(old, old+1, old+2).cause()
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
	c := newTrio(t, setup{workerFlags: []string{"--host-timeout", "5s"}})
	// The worker, the agent and the client are steered to the first server.
	var barred []*proxy
	bar := func() string {
		second, third := c.startProxyTo(c.addresses[1]), c.startProxyTo(c.addresses[2])
		barred = append(barred, second, third)
		forAll([]*proxy{second, third}, (*proxy).cut)()
		return "nats://" + c.addresses[0] + "," + second.url + "," + third.url
	}
	// Only some server is known to listen yet.
	steered := client.Config{Server: bar(), Name: clientName, Options: []nats.Option{nats.DontRandomize()}}
	eventually(t, func() (err error) {
		c.client, err = client.Connect(c.context(), steered)
		return err
	})
	t.Cleanup(c.client.Close)
	c.addWorker("--server", bar())
	c.awaitHost(c.addAgent("--server", bar()), api.HostUp)
	c.awaitCopies(3)

	forAll(barred, (*proxy).mend)()
	(&faults{trio: c}).split(0, 1, 2).cause()
	task := c.quick("across")
	task.Retries = 5
	c.submit(task)
	c.await(task.ID, api.Succeeded)
}
