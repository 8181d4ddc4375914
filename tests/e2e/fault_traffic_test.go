package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// traffic submits tasks continuously, and notes those that JetStream acknowledged.
type traffic struct {
	c       *harness.Cluster
	prober  *submitter
	probes  int
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu           sync.Mutex
	tasks        map[string]api.Task
	acknowledged []string
}

// submitter is a plain NATS client. Like Billet's own, it tries another server when
// its present one, which may be cut off from the rest, acknowledges nothing.
type submitter struct {
	*nats.Conn
	failures int
}

func startTraffic(c *harness.Cluster, seed uint64) *traffic {
	ctx, cancel := context.WithCancel(c.T.Context())
	tr := &traffic{c: c, cancel: cancel, tasks: map[string]api.Task{}}
	connect := func() *submitter {
		nc, err := bus.Connect(c.URL, bus.AsClient(harness.ClientName), nats.Timeout(5*time.Second))
		expect.NoError(c.T, err)
		c.T.Cleanup(nc.Close)
		return &submitter{Conn: nc}
	}
	tr.prober = connect()
	for i := range uint64(3) {
		nc := connect()
		random := rand.New(rand.NewPCG(seed, 1+i))
		tr.running.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				task := tr.randomTask(fmt.Sprintf("s%d-%d", i, n), random)
				// One submitter gives a task up at the first timeout. The others send it again.
				for !tr.send(nc, task) && i > 0 && ctx.Err() == nil {
					time.Sleep(100 * time.Millisecond)
				}
				time.Sleep(time.Duration(random.IntN(700)) * time.Millisecond)
			}
		})
	}
	c.T.Cleanup(tr.running.Wait)
	return tr
}

func (tr *traffic) randomTask(id string, random *rand.Rand) api.Task {
	seconds := 0.3 * random.Float64()
	status := 0
	if random.IntN(20) == 0 {
		seconds += 2
	}
	if random.IntN(10) == 0 {
		status = 1
	}
	task := tr.c.ScriptTask(id, fmt.Sprintf("trap 'mark end; exit 1' TERM; mark start; sleep %.2f; mark end; exit %d", seconds, status))
	task.Retries = 2 * random.IntN(2)
	switch random.IntN(8) {
	case 0:
		return withExclusivity(api.Exclusive, "", task)
	case 1:
		return withExclusivity(api.ContextExclusive, fmt.Sprint("context", random.IntN(2)), task)
	case 2, 3, 4:
		task.Resources = api.Resources{api.GPU: api.Quantity(1+random.IntN(3)) * api.Device}
	}
	return withExclusivity(api.Shared, fmt.Sprint("context", random.IntN(2)), task)
}

// send reports whether the task was acknowledged.
func (tr *traffic) send(nc *submitter, task api.Task) bool {
	data, err := json.Marshal(api.Document{Tasks: []api.Task{task}})
	if err != nil {
		panic(err)
	}
	reply, err := nc.Request(pool.Submit(harness.ClientName), data, 500*time.Millisecond)
	if err == nil {
		_, err = transport.Acknowledgement(reply)
	}
	if err == nil {
		nc.failures = 0
	} else {
		nc.failures++
		if nc.failures%12 == 0 && nc.IsConnected() {
			_ = nc.ForceReconnect() // It fails only on a closed connection.
		}
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.tasks[task.ID] = task
	if err == nil {
		tr.acknowledged = append(tr.acknowledged, task.ID)
	}
	return err == nil
}

// probe submits an urgent task, and returns once its process has started.
func (tr *traffic) probe() {
	tr.c.T.Helper()
	tr.probes++
	id := fmt.Sprint("probe-", tr.probes)
	task := withExclusivity(api.Shared, "probes", tr.c.ScriptTask(id, `mark start; : >"$dir/$BILLET_TASK"; mark end`))
	task.Priority = 100
	task.Retries = 10
	expect.Eventually(tr.c.T, func() error { return expect.That(tr.send(tr.prober, task), "the inbox does not take %s", id) })
	expect.Eventually(tr.c.T, func() error {
		_, err := os.Stat(tr.c.Path(id))
		return err
	})
}

// stop ends the steady load. It returns every task that was sent, and the ids of
// those that were acknowledged.
func (tr *traffic) stop() (map[string]api.Task, []string) {
	tr.cancel()
	tr.running.Wait()
	return tr.tasks, tr.acknowledged
}
