package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// shardkv is the example's service, under a load of writes and reads.
type shardkv struct {
	c    *harness.Cluster
	spec api.Service
	// acknowledged counts each partition's writes.
	acknowledged []atomic.Int64
	stop         context.CancelFunc
	users        sync.WaitGroup
}

func startShardKV(c *harness.Cluster) *shardkv {
	const path = "../../examples/shardkv/service.yaml"
	doc, err := api.ReadDocument(path, []byte(harness.ReadFile(c.T, path)), api.ForSubmit)
	expect.NoError(c.T, err)
	kv := &shardkv{c: c, spec: doc.Services[0], acknowledged: make([]atomic.Int64, doc.Services[0].Partitions)}
	expect.NoError(c.T, os.Mkdir(c.Path("terms"), 0o700))
	kv.spec.Env = map[string]string{"NATS_URL": c.URL, "SHARDKV_TERMS": c.Path("terms")}
	c.Deploy(kv.spec)
	kv.settled()
	var ctx context.Context
	ctx, kv.stop = context.WithCancel(c.T.Context())
	c.T.Cleanup(kv.users.Wait)
	for partition := range kv.acknowledged {
		kv.users.Go(func() { kv.use(ctx, partition) })
	}
	kv.awaitAnswers()
	return kv
}

func (kv *shardkv) settled() harness.Replicas { return kv.c.AwaitSettled(kv.spec.Name) }

// use writes to one partition until ctx ends. Each write replaces one of a growing
// set of keys, whose last acknowledged value it first reads back. It ends by reading all.
func (kv *shardkv) use(ctx context.Context, partition int) {
	t := kv.c.T
	want := map[string]string{}
	var keys []string
	var longest time.Duration
	call := func(request map[string]string) string {
		began := time.Now()
		value, err := kv.call(partition, request)
		longest = max(longest, time.Since(began))
		if err != nil && t.Context().Err() == nil {
			t.Errorf("partition %d, %v: %v", partition, request, err)
		}
		return value
	}
	check := func(key string) {
		if got := call(map[string]string{"key": key}); got != want[key] && t.Context().Err() == nil {
			t.Errorf("%s is %q, and %q was acknowledged", key, got, want[key])
		}
	}
	write := func(key, value string) {
		call(map[string]string{"key": key, "value": value})
		want[key] = value
		kv.acknowledged[partition].Add(1)
	}
	for n, tick := 0, time.Tick(5*time.Millisecond); ctx.Err() == nil && !t.Failed(); n++ {
		if key := fmt.Sprint("key-", n); int(crc32.ChecksumIEEE([]byte(key)))%kv.spec.Partitions == partition {
			keys = append(keys, key)
			write(key, "first")
			old := keys[n%len(keys)]
			check(old)
			write(old, fmt.Sprint(n))
		}
		<-tick
	}
	for i := 0; i < len(keys) && !t.Failed(); i++ {
		check(keys[i])
	}
	t.Logf("partition %d acknowledged %d writes, and its slowest answer took %s", partition, 2*len(keys), longest.Round(time.Millisecond))
}

// call repeats a request while its partition has no leader, as the example's client does.
func (kv *shardkv) call(partition int, request map[string]string) (string, error) {
	data, err := json.Marshal(request)
	if err != nil {
		return "", err
	}
	var response struct{ Value, Error string }
	err = expect.Poll(func() error {
		if kv.c.T.Context().Err() != nil {
			return nil
		}
		reply, err := kv.c.NC.Request(fmt.Sprintf("shardkv.%d.ask", partition), data, 250*time.Millisecond)
		if err != nil {
			return err
		}
		return json.Unmarshal(reply.Data, &response)
	})
	if err == nil {
		err = expect.That(response.Error == "", "%s", response.Error)
	}
	return response.Value, err
}

// awaitAnswers waits until every partition has acknowledged writes that began after the call.
func (kv *shardkv) awaitAnswers() {
	kv.c.T.Helper()
	before := make([]int64, len(kv.acknowledged))
	for partition := range before {
		before[partition] = kv.acknowledged[partition].Load()
	}
	for partition := range before {
		expect.Eventually(kv.c.T, func() error {
			return expect.That(kv.acknowledged[partition].Load() > before[partition]+2 || kv.c.T.Failed(),
				"partition %d does not answer", partition)
		})
	}
}

// term is what a replica of the example records about its time as leader.
type term struct {
	Partition   int
	Epoch       uint64
	Host        string
	Took, Until time.Time
	GaveUp      bool `json:"gave_up"`
}

// finish reads every value back and deletes the service. It checks by the replicas'
// own records that a partition's terms never overlapped and that their epochs rose,
// and returns the terms in order.
func (kv *shardkv) finish() (terms []term) {
	t := kv.c.T
	t.Helper()
	kv.awaitAnswers()
	kv.stop()
	kv.users.Wait()
	kv.c.DeleteService(kv.spec.Name)
	files, err := filepath.Glob(kv.c.Path("terms/*"))
	expect.NoError(t, err)
	for _, file := range files {
		var next term
		// One that was killed as it began has recorded nothing, and has answered nothing.
		if record := harness.ReadFile(t, file); record != "" {
			expect.NoError(t, json.Unmarshal([]byte(record), &next))
			terms = append(terms, next)
		}
	}
	slices.SortFunc(terms, func(a, b term) int { return a.Took.Compare(b.Took) })
	last := map[int]term{}
	for _, next := range terms {
		// Only a leader that is restarted in its place keeps its epoch.
		before := last[next.Partition]
		if !next.Took.After(before.Until) || next.Epoch < before.Epoch || next.Epoch == before.Epoch && next.Host != before.Host {
			t.Errorf("one term is\n%+v, and the next\n%+v", before, next)
		}
		last[next.Partition] = next
	}
	if len(last) != kv.spec.Partitions {
		t.Errorf("only these terms are on record: %+v", terms)
	}
	return terms
}

// checkSucceeded checks that a leader's term is on record, that it ended as it should,
// and that the next was on another host.
func checkSucceeded(t *testing.T, terms []term, old api.ReplicaStatus, gaveUp bool) {
	t.Helper()
	terms = slices.DeleteFunc(slices.Clone(terms), func(x term) bool { return x.Partition != old.Partition || x.Epoch < old.Epoch })
	// A busy machine can cost a host its lease for a moment, and it then leads on under a new epoch.
	next := slices.IndexFunc(terms, func(x term) bool { return x.Host != old.Host })
	if next < 1 || terms[next-1].GaveUp != gaveUp {
		t.Errorf("want the leader on %s to end with gave_up %t, and another to follow: %+v", old.Host, gaveUp, terms)
		return
	}
	t.Logf("partition %d had no leader for %s", old.Partition, terms[next].Took.Sub(terms[next-1].Until).Round(time.Millisecond))
}

func TestShardKVAnswersWhileHostsComeAndGo(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, WorkerFlags: []string{"--host-timeout", "3s"}})
	kv := startShardKV(c)
	c.Env = []string{"NATS_URL=" + c.URL}
	example := func(args ...string) string {
		return c.MustRun("shardkv", args...).Stdout
	}
	example("put", "greeting", "hello")

	joined := c.AddAgent()
	c.AwaitHost(joined, api.HostUp)
	placed := kv.settled()
	if len(placed.OnHost(joined)) == 0 {
		t.Errorf("no replica has moved to %s:\n%s", joined, placed)
	}
	kv.awaitAnswers()

	drained := placed.Leaders()[0]
	if out := c.Billet("drain", drained.Host); out.Code != 0 {
		t.Fatalf("billet drain gives %+v", out)
	}
	killed := kv.settled().Leaders()[0]
	kv.awaitAnswers()

	c.KillHost(killed.Host)
	c.AwaitHost(killed.Host, api.HostLost)
	if left := kv.settled(); len(left.OnHost(drained.Host))+len(left.OnHost(killed.Host)) > 0 {
		t.Errorf("%s is drained and %s killed, and the replicas are\n%s", drained.Host, killed.Host, left)
	}
	if got := example("get", "greeting"); got != "hello\n" {
		t.Errorf("the greeting is now %q", got)
	}
	terms := kv.finish()
	checkSucceeded(t, terms, drained, true)
	checkSucceeded(t, terms, killed, false)
}

// In each case the leader itself is well and in touch with NATS, and would go on answering.
func TestShardKVLeaderEndsBeforeItsSuccessorBegins(t *testing.T) {
	t.Parallel()
	for name, outage := range map[string]struct {
		begin, end func(*harness.Process, *harness.Proxy)
		// An agent that runs tells its leaders to step down, for which they have a fifth
		// of the host timeout. Otherwise they are killed.
		gaveUp  bool
		timeout string
	}{
		"agent cut off": {
			func(_ *harness.Process, p *harness.Proxy) { p.Cut() },
			func(_ *harness.Process, p *harness.Proxy) { p.Restore() },
			true,
			"10s",
		},
		"agent paused": {
			func(a *harness.Process, _ *harness.Proxy) { a.Pause() },
			func(a *harness.Process, _ *harness.Proxy) { a.Resume() },
			false,
			"3s",
		},
		"agent killed": {
			func(a *harness.Process, _ *harness.Proxy) { a.Kill() },
			func(a *harness.Process, _ *harness.Proxy) { a.Start() },
			false,
			"3s",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, WorkerFlags: []string{"--host-timeout", outage.timeout}})
			cable := c.StartProxy()
			victim := c.AddAgent("--server", cable.URL)
			c.AwaitHost(victim, api.HostUp)
			kv := startShardKV(c)
			deposed := kv.settled().Leaders().OnHost(victim)
			if len(deposed) == 0 {
				t.Fatalf("%s leads nothing", victim)
			}

			outage.begin(c.Agents[victim], cable)
			c.AwaitReplicas(kv.spec.Name, "every leader on h1", func(all harness.Replicas) bool {
				return len(all.Leaders().OnHost("h1")) == kv.spec.Partitions
			})
			kv.awaitAnswers()

			// It comes back with orders in hand that made it a leader.
			outage.end(c.Agents[victim], cable)
			c.AwaitHost(victim, api.HostUp)
			kv.settled()
			terms := kv.finish()
			for _, old := range deposed {
				checkSucceeded(t, terms, old, outage.gaveUp)
			}
		})
	}
}
