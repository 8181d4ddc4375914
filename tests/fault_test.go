package tests

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

var (
	faultCount = flag.Int("faults", 0, "how many faults TestFaults causes (default: a short form)")
	faultSeed  = flag.Uint64("fault-seed", 0, "the seed of TestFaults (default: a random one)")
)

const (
	faultHosts, devicesPerHost = 5, 4
	// faultHostTimeout is shorter than the longest faults, so that hosts are lost too.
	faultHostTimeout = 5 * time.Second
)

// TestFaults takes three kinds of round in turn, under a steady load: one fault on a sound cluster, timed
// until scheduling resumes; a storm of overlapping faults; and an outage of two servers.
// The seed fixes the faults and the tasks, though not what the processes are doing.
func TestFaults(t *testing.T) {
	t.Parallel()
	count, longest, seed := *faultCount, 8*time.Second, *faultSeed
	if count == 0 {
		count, longest = 7, 2*time.Second
	}
	if seed == 0 {
		seed = 1 + rand.Uint64N(1<<32)
	}
	t.Logf("seed %d", seed)

	c := newTrio(t, setup{
		workerFlags: []string{
			"--log-level", "info", "--host-timeout", faultHostTimeout.String(), "--brake-for", "10s",
			"--snapshot-after", "32Ki", "--events-sync", "1s",
		},
		agentFlags: []string{"--log-level", "info", "--capacity", fmt.Sprint("gpu=", devicesPerHost)},
	})
	for range 2 {
		c.wire(func(urls string) *process { return c.addWorker("--server", urls) })
	}
	for range faultHosts {
		c.wire(func(urls string) *process { return c.agents[c.addAgent("--server", urls)] })
	}
	f := &faults{trio: c, rand: rand.New(rand.NewPCG(seed, 0)), began: time.Now(), caused: map[string]int{}, resumed: map[string][]time.Duration{}}
	f.keepLogs()
	c.writer()
	f.traffic = startTraffic(c.cluster, seed)
	outages := everyOutage()
	f.rand.Shuffle(len(outages), func(i, j int) { outages[i], outages[j] = outages[j], outages[i] })
	for round := 0; f.total < count; round++ {
		switch turn := round / 3; round % 3 {
		case 0:
			f.timed(turn)
		case 1:
			f.storm(min(4, count-f.total), longest)
			f.awaitScheduling("storm over")
		case 2:
			f.outage(outages[turn%len(outages)], 3*longest)
		}
	}
	tasks, acknowledged := f.traffic.stop()
	f.settle()
	checkPromises(c.cluster, tasks, acknowledged)
	f.note("the promises are checked")

	t.Logf("%d faults in %s: %v", f.total, time.Since(f.began).Round(time.Second), f.caused)
	for _, kind := range slices.Sorted(maps.Keys(f.resumed)) {
		times := slices.Sorted(slices.Values(f.resumed[kind]))
		t.Logf("%s, %d times: scheduling resumed after a median of %s, and at most %s", kind, len(times), times[len(times)/2], times[len(times)-1])
	}
}

// faults causes faults, from the test's goroutine.
type faults struct {
	*trio
	rand    *rand.Rand
	traffic *traffic
	began   time.Time
	total   int
	caused  map[string]int
	resumed map[string][]time.Duration
}

// fault is something to do, and then undo. No two at a time have a part in common.
type fault struct {
	kind, of     string
	parts        []any
	cause, clear func()
}

func killOf(ps ...*process) fault {
	f := fault{kind: "kill"}
	for _, p := range ps {
		f.of, f.parts = f.of+" "+p.name, append(f.parts, p)
	}
	f.cause, f.clear = forAll(ps, (*process).kill), forAll(ps, (*process).start)
	return f
}

func pauseOf(p *process) fault { return fault{"pause", " " + p.name, []any{p}, p.pause, p.resume} }

func cutOf(what string, proxies ...*proxy) fault {
	f := fault{kind: "cut", of: " " + what, cause: forAll(proxies, (*proxy).cut), clear: forAll(proxies, (*proxy).mend)}
	for _, p := range proxies {
		f.parts = append(f.parts, p)
	}
	return f
}

func forAll[T any](all []T, do func(T)) func() {
	return func() {
		for _, each := range all {
			do(each)
		}
	}
}

// split cuts a server off from some of its peers. Its clients still reach it.
func (f *faults) split(server int, peers ...int) fault {
	what := f.servers[server].name + " from"
	var routes []*proxy
	for _, peer := range peers {
		what, routes = what+" "+f.servers[peer%3].name, append(routes, f.routes[server][peer%3], f.routes[peer%3][server])
	}
	return cutOf(what, routes...)
}

func (f *faults) pick() fault {
	server := f.rand.IntN(3)
	client := f.agents[fmt.Sprintf("h%d", 1+f.rand.IntN(faultHosts))]
	if worker := f.workers[f.rand.IntN(2)]; f.rand.IntN(2) == 0 {
		client = worker
	}
	choices := []fault{
		killOf(client), killOf(client), pauseOf(client), pauseOf(client),
		cutOf(client.name, f.links[client]...), cutOf(client.name, f.links[client]...),
		killOf(f.servers[server]), pauseOf(f.servers[server]), f.split(server, server+1, server+2), f.split(server, server+1),
	}
	if *faultCount > 0 && f.rand.IntN(20) == 0 {
		return killOf(f.servers[:]...)
	}
	return choices[f.rand.IntN(len(choices))]
}

func (f *faults) cause(fault fault) {
	f.note("%s%s", fault.kind, fault.of)
	f.total++
	f.caused[fault.kind]++
	fault.cause()
}

func (f *faults) clear(fault fault) {
	f.note("end of %s%s", fault.kind, fault.of)
	fault.clear()
}

func (f *faults) note(format string, args ...any) {
	f.t.Logf("%s %s", time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

// storm causes n faults that begin within half of longest, and last up to all of it.
// Several can take a majority of the servers, or both workers.
func (f *faults) storm(n int, longest time.Duration) {
	type step struct {
		at time.Duration
		do func()
	}
	var steps []step
	var taken []any
	for len(steps) < 2*n {
		fault := f.pick()
		if slices.ContainsFunc(fault.parts, func(part any) bool { return slices.Contains(taken, part) }) {
			continue
		}
		from := time.Duration(f.rand.Int64N(int64(longest / 2)))
		until := from + time.Duration(1+f.rand.Int64N(int64(longest)))
		taken, steps = append(taken, fault.parts...), append(steps, step{from, func() { f.cause(fault) }}, step{until, func() { f.clear(fault) }})
	}
	slices.SortFunc(steps, func(a, b step) int { return int(a.at - b.at) })
	began := time.Now()
	for _, step := range steps {
		time.Sleep(step.at - time.Since(began))
		step.do()
	}
}

// timed strikes the writer or the ledger's leader, and keeps it down until a task
// that was submitted after the blow has started.
func (f *faults) timed(turn int) {
	leader := f.settle()
	writer := f.writer()
	blows := []struct {
		name string
		fault
	}{
		{"writer killed", killOf(writer)},
		{"NATS leader killed", killOf(f.servers[leader])},
		{"writer paused", pauseOf(writer)},
		{"NATS leader paused", pauseOf(f.servers[leader])},
		{"writer killed", killOf(writer)},
		{"NATS leader killed", killOf(f.servers[leader])},
		{"NATS leader cut off", f.split(leader, leader+1, leader+2)},
	}
	blow := blows[turn%len(blows)]
	f.cause(blow.fault)
	f.awaitScheduling(blow.name)
	f.clear(blow.fault)
}

// awaitScheduling times an urgent task from its submission to its start.
func (f *faults) awaitScheduling(after string) {
	f.t.Helper()
	took := f.await("a task to start", f.traffic.probe)
	f.note("%s: scheduling resumed after %s", after, took)
	f.resumed[after] = append(f.resumed[after], took)
	if took > resumeLimit {
		f.t.Errorf("%s: scheduling resumed only after %s", after, took)
	}
}

// settle waits until the cluster is whole, and returns which server leads the ledger.
func (f *faults) settle() int {
	f.t.Helper()
	var leader string
	awaitCopies := func() { leader = f.awaitCopies(3) }
	copies := f.await("three copies of each stream", awaitCopies)
	task := f.await("a task to start", f.traffic.probe)
	workers := f.await("both workers", f.awaitWorkers)
	hosts := f.await("every host", func() {
		for id := range f.agents {
			f.awaitHost(id, api.HostUp)
		}
	})
	copies += f.await("three copies of each stream", awaitCopies)
	f.note("whole again, having waited %s for copies, %s for a task, %s for workers and %s for hosts", copies, task, workers, hosts)
	return slices.IndexFunc(f.servers[:], func(p *process) bool { return p.name == leader })
}
