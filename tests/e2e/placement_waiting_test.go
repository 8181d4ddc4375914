package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

func TestAHostIsEmptiedForAnExclusiveTaskAmidEndlessSharedOnes(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 2, WorkerFlags: []string{"--reserve-after", "200ms"}})
	var shared []string
	arrive := func() {
		shared = append(shared, fmt.Sprint("shared-", len(shared)))
		c.Submit(c.HeldTask(shared[len(shared)-1]))
	}
	for range 2 * harness.CoresPerHost {
		arrive()
	}
	alone := c.HeldTask("alone")
	alone.Exclusivity = api.Exclusive
	c.Submit(alone)
	expect.Eventually(t, func() error { return expect.That(c.Status(alone.ID).Reserved != "", "no host is held for it") })

	// A task arrives before each one that ends, so only a hold can empty a host. The bound
	// allows for the hold moving to the other host when the test is slow.
	ended := 0
	for ; c.Status(alone.ID).State == api.Pending; ended++ {
		if ended == 10*harness.CoresPerHost {
			t.Fatalf("it still waits after %d shared tasks have ended", ended)
		}
		arrive()
		c.Finish(shared[ended])
	}
	held := c.AwaitMark("start", alone.ID).Host
	arrive()
	for _, id := range shared[ended:] {
		c.Finish(id)
		if c.AwaitMark("start", id).Host == held {
			t.Errorf("%s ran beside the exclusive task", id)
		}
	}
	c.Finish(alone.ID)
}

func TestEqualQueuesTakeTurnsWithThreeGPUs(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, AgentFlags: []string{"--capacity", "gpu=3"}})
	c.ApplySettings(api.Settings{Queues: []api.Queue{{Name: "a", Percent: 50}, {Name: "b", Percent: 50}}})
	var tasks []api.Task
	for _, queue := range []string{"a", "b"} {
		task := c.HeldTask(queue)
		task.Queue = queue
		task.Resources = api.Resources{api.GPU: 2 * api.Device}
		tasks = append(tasks, task)
	}
	c.Submit(tasks...)
	expect.Eventually(t, func() error { return expect.That(len(c.Marks()) > 0, "shares of one and a half block both tasks") })
	first := c.Marks()[0].Task
	second := map[string]string{"a": "b", "b": "a"}[first]
	if state := c.Status(second).State; state != api.Pending {
		t.Errorf("with one device left, %s is %s", second, state)
	}
	c.Finish(first, second)
	c.CheckRanInOrder(first, second)
}

func TestAnExplanationNamesEachHostBothMismatchesAndTheHolder(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	c.AwaitHost(c.AddAgent("--label", "disk=ssd"), api.HostUp)
	holder := harness.OnHost("h2", c.HeldTask("holder"))
	holder.Exclusivity = api.Exclusive
	c.StartTask(holder)
	task := harness.OnHost("h2", c.QuickTask("waiter"))
	task.Require = api.Selector{"disk": {In: []string{"ssd"}}}
	c.Submit(task)

	why := c.Billet("why", task.ID).Stdout
	for _, want := range []string{
		`wrong-zone, on 1 host: h1\n.*zone h2; the host has h1`,
		`label-mismatch, on 1 host: h1\n.*label disk ssd; the host has none`,
		`held-by-task, on 1 host: h2\n.*exclusive task holder`,
	} {
		if !regexp.MustCompile(want).MatchString(why) {
			t.Errorf("%s is missing from:\n%s", want, why)
		}
	}
}

func TestMemoryIsReadExactlyAndPrintedBackReadably(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	for text, bytes := range map[string]api.Quantity{"1G": 1_000_000_000, "1Gi": 1_073_741_824, "1.5Gi": 1_610_612_736} {
		got := c.Billet("run", "--id", text, "--memory", text, "--", "sh", "-c", "echo $BILLET_MEMORY")
		if got.Stdout != fmt.Sprintln(bytes) || c.Status(text).Resources[api.Memory] != bytes {
			t.Errorf("%s: want %d bytes, got %+v", text, bytes, got)
		}
		if status := c.Billet("status", text).Stdout; !slices.Contains(strings.Fields(status), "cpu=1,memory="+text) {
			t.Errorf("%s is not printed back in:\n%s", text, status)
		}
	}
	if got := c.Billet("run", "--memory", "400m", "--", "true"); got.Code == 0 || !strings.Contains(got.Stderr, "400M or 400Mi") {
		t.Errorf("400m: %+v", got)
	}
}
