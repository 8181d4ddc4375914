package browser

import (
	"errors"
	"fmt"
	"time"

	"github.com/billet-sched/billet/internal/dashboard/webtest"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

var forever = []string{"sleep", "600"}

func size(cores, gibibytes, gpus api.Quantity) api.Resources {
	return api.Resources{api.CPU: cores * api.Core, api.Memory: gibibytes << 30, api.GPU: gpus * api.Device}
}

// rack is hosts named after a prefix. Each has its own id as a label, so that a task can ask for it.
func rack(zone, cluster, prefix string, n int, capacity api.Resources) (hosts []api.Host) {
	for i := range n {
		id := fmt.Sprintf("%s-%0*d", prefix, len(fmt.Sprint(n)), i+1)
		hosts = append(hosts, api.Host{ID: id, Zone: zone, Cluster: cluster, Capacity: capacity, Labels: map[string]string{"name": id}})
	}
	return hosts
}

func on(hosts ...string) api.Selector { return api.Selector{"name": {In: hosts}} }

func (b tab) submit(owner string, doc api.Document) {
	b.T.Helper()
	// On a crowded machine, placing a large document can outlast the client's timeout.
	if _, err := b.As(owner).Submit(b.T.Context(), doc); !errors.Is(err, client.ErrStored) {
		b.Check(err)
	}
}

func (b tab) setUpQueues() {
	b.Check(b.Client.ApplySettings(b.T.Context(), api.Settings{Queues: []api.Queue{
		{
			Name:    "research",
			Percent: 60,
			Queues:  []api.Queue{{Name: "vision", OwnerMax: api.Resources{api.GPU: 32 * api.Device}}, {Name: "speech"}},
		},
		{Name: "ci", Percent: 30, MaxPercent: 50},
		{Name: "default", Percent: 10},
	}}))
}

// startStorageService starts real agents, and the service db on them. The last joins late and its
// replicas never get ready, so moves to it stay in flight.
func (b tab) startStorageService(zone string) {
	hosts := rack(zone, "storage", "store", 4, size(8, 32, 0))
	for _, h := range hosts[:3] {
		b.Agent(h)
	}
	where := on("store-1", "store-2", "store-3", "store-4")
	b.submit("ops", api.Document{Services: []api.Service{{
		Name: "db", Partitions: 4, Roles: []api.Role{{Name: "leader", Count: 1}, {Name: "follower", Count: 2}},
		Resources: size(1, 4, 0), Require: where,
		Command: forever, Ready: []string{"sh", "-c", `test $BILLET_HOST != store-4`}, OnRoleChange: []string{"true"},
	}}})
	_, err := b.Client.WaitService(b.T.Context(), "db", nil)
	b.Check(err)
	b.Agent(hosts[3])
	b.submit("ops", api.Document{Services: []api.Service{{Name: "archive", Replicas: 2, Tags: []string{"tape"}, Command: forever}}})
	b.Submit(api.Task{ID: "migrate", Require: on("store-1", "store-2"), Retries: 1, Command: []string{"sh", "-c", `
for table in users orders events; do echo "copying $table"; done
test $BILLET_ATTEMPT = 1 && echo "lock timeout on events" >&2 && exit 3
echo "warning: 12 rows have no owner" >&2; echo "building indexes"; exec sleep 600`}})
}

// fillPool fills a small pool with a bit of everything.
func (b tab) fillPool() {
	b.setUpQueues()
	var hosts []api.Host
	hosts = append(hosts, rack("eu-north", "gpu", "gpu", 4, size(64, 512, 8))...)
	hosts = append(hosts, rack("eu-north", "bench", "bench", 3, size(16, 64, 0))...)
	hosts = append(hosts, rack("us-east", "build", "build", 7, size(32, 128, 0))...)
	hosts = append(hosts, rack("us-west", "inference", "infer", 3, size(32, 128, 4))...)
	b.Simulate(hosts...)
	b.submit("bo", api.Document{Tasks: []api.Task{
		{
			ID:        "pretrain",
			Count:     5,
			Queue:     "research/vision",
			Cluster:   "gpu",
			Planner:   api.Pack,
			Resources: size(24, 160, 4),
			Command:   []string{"python", "train.py", "--config", "vit-l.yaml"},
		},
		{
			ID:        "asr-eval",
			Count:     4,
			Queue:     "research/speech",
			Cluster:   "inference",
			Resources: size(6, 24, 1),
			Command:   []string{"python", "eval.py"},
		},
		{ID: "probe", Queue: "research/speech", Cluster: "gpu", Resources: size(8, 40, 1), Command: []string{"python", "probe.py"}},
	}})
	b.Submit(
		api.Task{
			ID:          "bench-sort",
			Exclusivity: api.Exclusive,
			Require:     on("bench-1"),
			Resources:   size(16, 32, 0),
			Command:     []string{"./bench", "--suite", "sort"},
		},
		api.Task{
			ID:          "perf",
			Count:       2,
			Context:     "nightly",
			Exclusivity: api.ContextExclusive,
			Require:     on("bench-2"),
			Resources:   size(4, 8, 0),
			Command:     []string{"./perf"},
		},
	)
	var builds []api.Task
	for i := range 60 {
		task := api.Task{
			ID:        fmt.Sprintf("ci-%d", 4100+i),
			Queue:     "ci",
			Cluster:   "build",
			Resources: size(api.Quantity(4+i%3*2), api.Quantity(8+i%5*6), 0),
		}
		task.Command = webtest.Exits(max(0, i%7-5), time.Duration(300+i*397%4000)*time.Millisecond)
		if i%4 == 0 {
			task.Command = []string{"make", "-j8", "integration"}
			task.Require = on(fmt.Sprintf("build-%d", []int{1, 2, 1, 3, 5, 2, 1, 6, 5, 2, 3, 7, 1, 6, 5}[i/4]))
		}
		builds = append(builds, task)
	}
	b.submit("jenkins", api.Document{Tasks: builds})
	b.submit("bo", api.Document{Tasks: []api.Task{
		{
			ID:        "finetune",
			Queue:     "research/speech",
			Require:   on("gpu-1"),
			Resources: size(48, 400, 8),
			Command:   []string{"python", "finetune.py"},
		},
		{ID: "too-big", Queue: "research/speech", Resources: size(4, 2048, 0), Command: []string{"python", "index.py"}},
	}})
	b.startStorageService("us-west")
	b.Await("ci-4144", api.Running)
	b.Check(b.Client.Drain(b.T.Context(), "build-7", client.DrainOptions{}))
}
