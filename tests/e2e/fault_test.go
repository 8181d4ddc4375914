package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/harness"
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

// TestFaults takes three kinds of round in turn, under a steady load: one fault on a healthy cluster, timed
// until scheduling resumes; a storm of overlapping faults; and an outage of two servers.
// The seed fixes the faults and the tasks, though not what the processes are doing.
//
// Three servers, two workers and five agents run, and each connection between them passes through a
// proxy that can cut it. Snapshots are frequent, so that the ledger is trimmed during the faults.
func TestFaults(t *testing.T) {
	t.Parallel()
	count := *faultCount
	longest := 8 * time.Second
	seed := *faultSeed
	if count == 0 {
		count = 7
		longest = 2 * time.Second
	}
	if seed == 0 {
		seed = 1 + rand.Uint64N(1<<32)
	}
	t.Logf("seed %d", seed)

	c := harness.StartReplicated(t, harness.Config{
		WorkerFlags: []string{
			"--log-level", "info", "--host-timeout", faultHostTimeout.String(), "--brake-for", "10s",
			"--snapshot-after", "32Ki", "--events-sync", "1s",
		},
		AgentFlags: []string{"--log-level", "info", "--capacity", fmt.Sprint("gpu=", devicesPerHost)},
	})
	for range 2 {
		c.StartBehindProxies(func(urls string) *harness.Process { return c.AddWorker("--server", urls) })
	}
	for range faultHosts {
		c.StartBehindProxies(func(urls string) *harness.Process { return c.Agents[c.AddAgent("--server", urls)] })
	}
	f := &faults{
		Replicated: c,
		rand:       rand.New(rand.NewPCG(seed, 0)),
		began:      time.Now(),
		caused:     map[string]int{},
		resumed:    map[string][]time.Duration{},
	}
	f.keepLogs()
	c.Writer()
	f.traffic = startTraffic(c.Cluster, seed)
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
	f.awaitRecovery()
	checkInvariants(c.Cluster, tasks, acknowledged)
	f.note("the promises are checked")

	t.Logf("%d faults in %s: %v", f.total, time.Since(f.began).Round(time.Second), f.caused)
	for _, kind := range slices.Sorted(maps.Keys(f.resumed)) {
		times := slices.Sorted(slices.Values(f.resumed[kind]))
		t.Logf("%s, %d times: scheduling resumed after a median of %s, and at most %s",
			kind, len(times), times[len(times)/2], times[len(times)-1])
	}
}

// faults causes faults, from the test's goroutine.
type faults struct {
	*harness.Replicated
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

func killFault(ps ...*harness.Process) fault {
	f := fault{kind: "kill"}
	for _, p := range ps {
		f.of = f.of + " " + p.Name
		f.parts = append(f.parts, p)
	}
	f.cause = forAll(ps, (*harness.Process).Kill)
	f.clear = forAll(ps, (*harness.Process).Start)
	return f
}

func pauseFault(p *harness.Process) fault {
	return fault{"pause", " " + p.Name, []any{p}, p.Pause, p.Resume}
}

func cutFault(what string, proxies ...*harness.Proxy) fault {
	f := fault{
		kind:  "cut",
		of:    " " + what,
		cause: forAll(proxies, (*harness.Proxy).Cut),
		clear: forAll(proxies, (*harness.Proxy).Restore),
	}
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
	what := f.Servers[server].Name + " from"
	var routes []*harness.Proxy
	for _, peer := range peers {
		what = what + " " + f.Servers[peer%3].Name
		routes = append(routes, f.Routes[server][peer%3], f.Routes[peer%3][server])
	}
	return cutFault(what, routes...)
}

func (f *faults) pick() fault {
	server := f.rand.IntN(3)
	client := f.Agents[fmt.Sprintf("h%d", 1+f.rand.IntN(faultHosts))]
	if worker := f.Workers[f.rand.IntN(2)]; f.rand.IntN(2) == 0 {
		client = worker
	}
	choices := []fault{
		killFault(client), killFault(client), pauseFault(client), pauseFault(client),
		cutFault(client.Name, f.Links[client]...), cutFault(client.Name, f.Links[client]...),
		killFault(f.Servers[server]), pauseFault(f.Servers[server]), f.split(server, server+1, server+2), f.split(server, server+1),
	}
	if *faultCount > 0 && f.rand.IntN(20) == 0 {
		return killFault(f.Servers[:]...)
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
	f.T.Logf("%s %s", time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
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
		taken = append(taken, fault.parts...)
		steps = append(steps, step{from, func() { f.cause(fault) }}, step{until, func() { f.clear(fault) }})
	}
	slices.SortFunc(steps, func(a, b step) int { return int(a.at - b.at) })
	began := time.Now()
	for _, step := range steps {
		time.Sleep(step.at - time.Since(began))
		step.do()
	}
}

// timed disables the writer or the ledger's leader, and keeps it down until a task
// that was submitted after the fault has started.
func (f *faults) timed(turn int) {
	leader := f.awaitRecovery()
	writer := f.Writer()
	choices := []struct {
		name string
		fault
	}{
		{"writer killed", killFault(writer)},
		{"NATS leader killed", killFault(f.Servers[leader])},
		{"writer paused", pauseFault(writer)},
		{"NATS leader paused", pauseFault(f.Servers[leader])},
		{"writer killed", killFault(writer)},
		{"NATS leader killed", killFault(f.Servers[leader])},
		{"NATS leader cut off", f.split(leader, leader+1, leader+2)},
	}
	choice := choices[turn%len(choices)]
	f.cause(choice.fault)
	f.awaitScheduling(choice.name)
	f.clear(choice.fault)
}

// awaitScheduling times an urgent task from its submission to its start.
func (f *faults) awaitScheduling(after string) {
	f.T.Helper()
	took := f.await("a task to start", f.traffic.probe)
	f.note("%s: scheduling resumed after %s", after, took)
	f.resumed[after] = append(f.resumed[after], took)
	if took > resumeLimit {
		f.T.Errorf("%s: scheduling resumed only after %s", after, took)
	}
}

// awaitRecovery waits until the cluster has recovered, and returns which server leads the ledger.
func (f *faults) awaitRecovery() int {
	f.T.Helper()
	var leader string
	awaitCopies := func() { leader = f.AwaitStreamReplicas(3) }
	copies := f.await("three copies of each stream", awaitCopies)
	task := f.await("a task to start", f.traffic.probe)
	workers := f.await("both workers", f.AwaitWorkers)
	hosts := f.await("every host", func() {
		for id := range f.Agents {
			f.AwaitHost(id, api.HostUp)
		}
	})
	copies += f.await("three copies of each stream", awaitCopies)
	f.note("recovered, having waited %s for copies, %s for a task, %s for workers and %s for hosts", copies, task, workers, hosts)
	return slices.IndexFunc(f.Servers[:], func(p *harness.Process) bool { return p.Name == leader })
}
