package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// awaitShares waits until the running workers write so many of the pools each, in any order.
func awaitShares(c *harness.Cluster, pools []string, want ...int) {
	c.T.Helper()
	expect.Eventually(c.T, func() error {
		writers := map[string]*harness.Process{}
		positions := map[string]uint64{}
		shares := map[*harness.Process]int{}
		for _, w := range c.Workers {
			for _, line := range w.LogLines("writing") {
				if line.Ledger > positions[line.Pool] {
					writers[line.Pool] = w
					positions[line.Pool] = line.Ledger
				}
			}
		}
		for _, name := range pools {
			if w := writers[name]; w != nil && w.Running() {
				shares[w]++
			}
		}
		got := slices.Sorted(maps.Values(shares))
		return expect.That(slices.Equal(got, want), "the workers write %v pools, not %v", got, want)
	})
}

// checkAccepts submits a task to each pool, which only its writer can accept.
func checkAccepts(c *harness.Cluster, id string, pools ...string) {
	c.T.Helper()
	for _, name := range pools {
		other, err := client.Connect(c.Context(), client.Config{Server: c.URL, Name: harness.ClientName, Pool: name})
		expect.NoError(c.T, err)
		c.Retry(func() error {
			_, err := other.Submit(c.Context(), api.Document{Tasks: []api.Task{c.QuickTask(id)}})
			return err
		})
		other.Close()
	}
}

func TestWorkersShareThePoolsAndTakeOverEachOthers(t *testing.T) {
	t.Parallel()
	c := harness.StartServer(t, "", "")
	pools := []string{"a", "b", "c", "d"}
	c.WorkerFlags = []string{"--pool", "a,b", "--pool", "c", "--pool", "d"}
	first := c.AddWorker()
	awaitShares(c, pools, 4)
	second := c.AddWorker()
	awaitShares(c, pools, 2, 2)
	checkAccepts(c, "shared", pools...)
	first.Kill()
	awaitShares(c, pools, 4)
	checkAccepts(c, "inherited", pools...)
	if moved := len(second.LogLines("relieving a busier worker")); moved < 2 {
		t.Errorf("the second worker asked for %d pools", moved)
	}
}

func TestAnUnreadableLedgerStopsOnlyItsPool(t *testing.T) {
	t.Parallel()
	c := harness.StartServer(t, "", "")
	_, err := streams.Open(c.Context(), c.NC, "bad", streams.Options{})
	expect.NoError(t, err)
	_, err = c.JS.Publish(c.Context(), "billet.bad.ledger", []byte("not a record"))
	expect.NoError(t, err)

	both := c.AddWorker("--pool", "bad,good")
	expect.Eventually(t, func() error {
		lines := both.LogLinesWith("the ledger cannot be read")
		return expect.That(len(lines) > 0 && lines[0].Level == "error" && lines[0].Pool == "bad", "the worker has logged %v", lines)
	})
	checkAccepts(c, "goes-on", "good")
	checkWorkerRefuses(c, "pool bad: the ledger cannot be read", "--pool", "bad")
}

// checkWorkerRefuses runs a scheduler that must end with an error.
func checkWorkerRefuses(c *harness.Cluster, want string, flags ...string) {
	c.T.Helper()
	c.CheckRefuses(want, "scheduler", append([]string{"--server", c.URL}, flags...)...)
}

func TestWorkerRefusesFlagsThatCannotWork(t *testing.T) {
	t.Parallel()
	c := harness.StartServer(t, "", "")
	checkWorkerRefuses(c, "not part of a cluster", "--replicas", "3")
	checkWorkerRefuses(c, "replicas 6: use 1 to 5", "--replicas", "6")
	checkWorkerRefuses(c, `pool "a" is named twice`, "--pool", "a, a")
	checkWorkerRefuses(c, "name at least one pool", "--pool", "")
	checkWorkerRefuses(c, "must be above zero", "--max-tasks", "0")
	checkWorkerRefuses(c, "use a positive time", "--brake-for", "-1s")
}

// checkWarnings expects a worker's warnings so far to be one with each of the phrases.
func checkWarnings(c *harness.Cluster, w *harness.Process, want ...string) {
	c.T.Helper()
	var got []string
	for _, line := range w.LogLinesWith(`"warn"`) {
		if strings.Contains(line.Message, "sync") || strings.Contains(line.Message, "billet_") || strings.Contains(line.Message, "one server") {
			got = append(got, line.Message)
		}
	}
	if !slices.EqualFunc(got, want, strings.Contains) {
		c.T.Errorf("%s warned %q, want %q", w.Name, got, want)
	}
}

func TestWorkerWarnsOnceOfWhatWeakensAPromise(t *testing.T) {
	t.Parallel()
	const sharesServerInfo = `accounts {
		SYS {exports: [{service: "$SYS.REQ.SERVER.PING.JSZ", response_type: stream, accounts: [POOL]}]}
		POOL {
			jetstream: enabled, users: [{user: u, password: p}]
			imports: [{service: {account: SYS, subject: "$SYS.REQ.SERVER.PING.JSZ"}}]
		}
	}
	system_account: SYS
	no_auth_user: u`
	const oneServer = "is stored on one server"
	for name, row := range map[string]struct {
		jetstream, accounts string
		inMemory            bool
		want                []string
	}{
		"not told": {"sync_interval: always", "", false, []string{oneServer, "cannot find out whether NATS syncs"}},
		"lazy":     {"", sharesServerInfo, false, []string{oneServer, "NATS acknowledges writes before it syncs them"}},
		"synced":   {"sync_interval: always", sharesServerInfo, false, []string{oneServer}},
		"memory":   {"sync_interval: always", sharesServerInfo, true, []string{oneServer, "billet_default_submissions in memory"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.StartServer(t, row.jetstream, row.accounts)
			if row.inMemory {
				_, err := c.JS.CreateStream(c.Context(), jetstream.StreamConfig{
					Name: pool.StreamName(bus.Submissions), Subjects: []string{pool.Submit("*")}, Storage: jetstream.MemoryStorage,
				})
				expect.NoError(t, err)
			}
			w := c.AddWorker()
			c.Writer()
			if !row.inMemory {
				c.Server.Stop()
				c.Server.Start()
				expect.Eventually(t, func() error { return expect.That(len(w.LogLines("writing")) > 1, "the worker has not begun again") })
			}
			checkWarnings(c, w, row.want...)
		})
	}
}

func TestReplicasAreRaisedOnlyWhenAskedFor(t *testing.T) {
	t.Parallel()
	c := harness.StartReplicated(t, harness.Config{})
	single := c.AddWorker("--replicas", "1")
	c.Writer()
	c.Submit(c.QuickTask("before"))
	plain := c.AddWorker()
	c.AwaitWorkers()
	c.AwaitStreamReplicas(1)
	checkWarnings(c.Cluster, plain, "raise them with --replicas 3", "cannot find out")
	single.Stop()
	plain.Stop()

	raising := c.AddWorker("--replicas", "3")
	c.AwaitStreamReplicas(3)
	c.AddAgent()
	c.CheckRanOnce("before")
	checkWarnings(c.Cluster, raising, "cannot find out")
}

func TestThreeEmbeddedServersFormOnePool(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Config{})
	var addresses, routes []string
	for range 3 {
		addresses = append(addresses, harness.ReserveAddress(t))
		routes = append(routes, harness.ReserveAddress(t))
	}
	c.URL = "nats://" + strings.Join(addresses, ",nats://")
	for i, address := range addresses {
		name := fmt.Sprintf("head%d", i+1)
		c.Workers = append(c.Workers, c.Launch(name, "scheduler", []string{
			"--embedded", "--data-dir", c.Path(name), "--listen", address,
			"--server-name", name, "--cluster-listen", routes[i], "--routes", strings.Join(routes, ","),
		}))
		if i == 0 { // It is alone for a while, and must not settle for one replica.
			expect.Eventually(t, func() error {
				probe, err := client.Connect(t.Context(), client.Config{Server: address, Name: harness.ClientName})
				if err == nil {
					probe.Close()
				}
				return err
			})
		}
	}
	c.Server = c.Workers[0]
	c.Connect()
	c.AwaitHost(c.AddAgent(), api.HostUp)
	c.AwaitWorkers()
	c.AwaitStreamReplicas(3)
	c.StartTask(c.HeldTask("through"))

	first := c.Writer()
	checkWarnings(c, first)
	first.Stop()
	c.Writer()
	c.Submit(c.QuickTask("after"))
	c.Release("through")
	c.CheckRanOnce("through", "after")
}
