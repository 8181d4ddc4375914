package tests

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
)

// startServer returns a cluster that has only a nats-server, with more configuration.
func startServer(t *testing.T, jetstream, more string) *cluster {
	t.Helper()
	c, address := newCluster(t, setup{}), reserveAddress(t)
	c.url = "nats://" + address
	c.server = c.launchServer("nats", fmt.Sprintf("listen: %q\njetstream {store_dir: %q\n%s}\n%s", address, c.path("store"), jetstream, more))
	c.connect()
	return c
}

// awaitShares waits until the running workers write so many of the pools each, in any order.
func awaitShares(c *cluster, pools []string, want ...int) {
	c.t.Helper()
	eventually(c.t, func() error {
		writers, positions, shares := map[string]*process{}, map[string]uint64{}, map[*process]int{}
		for _, w := range c.workers {
			for _, line := range w.logged("writing") {
				if line.Ledger > positions[line.Pool] {
					writers[line.Pool], positions[line.Pool] = w, line.Ledger
				}
			}
		}
		for _, name := range pools {
			if w := writers[name]; w != nil && w.running() {
				shares[w]++
			}
		}
		got := slices.Sorted(maps.Values(shares))
		return unless(slices.Equal(got, want), "the workers write %v pools, not %v", got, want)
	})
}

// checkAccepts submits a task to each pool, which only its writer can accept.
func checkAccepts(c *cluster, id string, pools ...string) {
	c.t.Helper()
	for _, name := range pools {
		other, err := client.Connect(c.context(), client.Config{Server: c.url, Name: clientName, Pool: name})
		must(c.t, err)
		c.persist(func() error {
			_, err := other.Submit(c.context(), api.Document{Tasks: []api.Task{c.quick(id)}})
			return err
		})
		other.Close()
	}
}

func TestWorkersShareThePoolsAndTakeOverEachOthers(t *testing.T) {
	t.Parallel()
	c, pools := startServer(t, "", ""), []string{"a", "b", "c", "d"}
	c.workerFlags = []string{"--pool", "a,b", "--pool", "c", "--pool", "d"}
	first := c.addWorker()
	awaitShares(c, pools, 4)
	second := c.addWorker()
	awaitShares(c, pools, 2, 2)
	checkAccepts(c, "shared", pools...)
	first.kill()
	awaitShares(c, pools, 4)
	checkAccepts(c, "inherited", pools...)
	if moved := len(second.logged("relieving a busier worker")); moved < 2 {
		t.Errorf("the second worker asked for %d pools", moved)
	}
}

func TestAnUnreadableLedgerStopsOnlyItsPool(t *testing.T) {
	t.Parallel()
	c := startServer(t, "", "")
	_, err := streams.Open(c.context(), c.nc, "bad", streams.Options{})
	must(t, err)
	_, err = c.js.Publish(c.context(), "billet.bad.ledger", []byte("not a record"))
	must(t, err)

	both := c.addWorker("--pool", "bad,good")
	eventually(t, func() error {
		lines := both.mentions("the ledger cannot be read")
		return unless(len(lines) > 0 && lines[0].Level == "error" && lines[0].Pool == "bad", "the worker has logged %v", lines)
	})
	checkAccepts(c, "goes-on", "good")
	checkRefuses(c, "pool bad: the ledger cannot be read", "--pool", "bad")
}

// checkRefuses runs a scheduler that must end with an error.
func checkRefuses(c *cluster, want string, flags ...string) {
	c.t.Helper()
	out, err := command(c.context(), "scheduler", append([]string{"--server", c.url}, flags...), c.environment()).CombinedOutput()
	if err == nil || !strings.Contains(string(out), want) {
		c.t.Errorf("scheduler %v ended with %v, and not with %q:\n%s", flags, err, want, out)
	}
}

func TestWorkerRefusesFlagsThatCannotWork(t *testing.T) {
	t.Parallel()
	c := startServer(t, "", "")
	checkRefuses(c, "not part of a cluster", "--replicas", "3")
	checkRefuses(c, "replicas 6: use 1 to 5", "--replicas", "6")
	checkRefuses(c, `pool "a" is named twice`, "--pool", "a, a")
	checkRefuses(c, "name at least one pool", "--pool", "")
	checkRefuses(c, "must be above zero", "--max-tasks", "0")
	checkRefuses(c, "use a positive time", "--brake-for", "-1s")
}

// checkWarnings expects a worker's warnings so far to be one with each of the phrases.
func checkWarnings(c *cluster, w *process, want ...string) {
	c.t.Helper()
	var got []string
	for _, line := range w.mentions(`"warn"`) {
		if strings.Contains(line.Message, "sync") || strings.Contains(line.Message, "billet_") || strings.Contains(line.Message, "one server") {
			got = append(got, line.Message)
		}
	}
	if !slices.EqualFunc(got, want, strings.Contains) {
		c.t.Errorf("%s warned %q, want %q", w.name, got, want)
	}
}

func TestWorkerWarnsOnceOfWhatWeakensAPromise(t *testing.T) {
	t.Parallel()
	const telling = `accounts {
		SYS {exports: [{service: "$SYS.REQ.SERVER.PING.JSZ", response_type: stream, accounts: [POOL]}]}
		POOL {
			jetstream: enabled, users: [{user: u, password: p}]
			imports: [{service: {account: SYS, subject: "$SYS.REQ.SERVER.PING.JSZ"}}]
		}
	}
	system_account: SYS
	no_auth_user: u`
	const lone = "is stored on one server"
	for name, row := range map[string]struct {
		jetstream, accounts string
		inMemory            bool
		want                []string
	}{
		"not told": {"sync_interval: always", "", false, []string{lone, "cannot find out whether NATS syncs"}},
		"lazy":     {"", telling, false, []string{lone, "NATS acknowledges writes before it syncs them"}},
		"synced":   {"sync_interval: always", telling, false, []string{lone}},
		"memory":   {"sync_interval: always", telling, true, []string{lone, "billet_default_submissions in memory"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startServer(t, row.jetstream, row.accounts)
			if row.inMemory {
				_, err := c.js.CreateStream(c.context(), jetstream.StreamConfig{
					Name: pool.StreamName(bus.Submissions), Subjects: []string{pool.Submit("*")}, Storage: jetstream.MemoryStorage,
				})
				must(t, err)
			}
			w := c.addWorker()
			c.writer()
			if !row.inMemory {
				c.server.stop()
				c.server.start()
				eventually(t, func() error { return unless(len(w.logged("writing")) > 1, "the worker has not begun again") })
			}
			checkWarnings(c, w, row.want...)
		})
	}
}

func TestReplicasAreRaisedOnlyWhenAskedFor(t *testing.T) {
	t.Parallel()
	c := newTrio(t, setup{})
	single := c.addWorker("--replicas", "1")
	c.writer()
	c.submit(c.quick("before"))
	plain := c.addWorker()
	c.awaitWorkers()
	c.awaitCopies(1)
	checkWarnings(c.cluster, plain, "raise them with --replicas 3", "cannot find out")
	single.stop()
	plain.stop()

	raising := c.addWorker("--replicas", "3")
	c.awaitCopies(3)
	c.addAgent()
	c.checkRanOnce("before")
	checkWarnings(c.cluster, raising, "cannot find out")
}

func TestThreeEmbeddedServersFormOnePool(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{})
	var addresses, meeting []string
	for range 3 {
		addresses, meeting = append(addresses, reserveAddress(t)), append(meeting, reserveAddress(t))
	}
	c.url = "nats://" + strings.Join(addresses, ",nats://")
	for i, address := range addresses {
		name := fmt.Sprintf("head%d", i+1)
		c.workers = append(c.workers, c.launch(name, "scheduler", []string{
			"--embedded", "--data-dir", c.path(name), "--listen", address,
			"--server-name", name, "--cluster-listen", meeting[i], "--routes", strings.Join(meeting, ","),
		}))
		if i == 0 { // It is alone for a while, and must not settle for one replica.
			eventually(t, func() error {
				probe, err := client.Connect(t.Context(), client.Config{Server: address, Name: clientName})
				if err == nil {
					probe.Close()
				}
				return err
			})
		}
	}
	c.server = c.workers[0]
	c.connect()
	c.awaitHost(c.addAgent(), api.HostUp)
	c.awaitWorkers()
	c.awaitCopies(3)
	c.run(c.held("through"))

	first := c.writer()
	checkWarnings(c, first)
	first.stop()
	c.writer()
	c.submit(c.quick("after"))
	c.release("through")
	c.checkRanOnce("through", "after")
}
