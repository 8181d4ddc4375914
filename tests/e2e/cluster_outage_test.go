package e2e

import (
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/harness"
)

// resumeLimit is how soon any two of three servers must serve.
const resumeLimit = 30 * time.Second

func TestAnyTwoServersServe(t *testing.T) {
	t.Parallel()
	for name, order := range map[string]struct{ down, back []int }{
		"the second to go returns": {[]int{0, 1}, []int{1}},
		"the first to go returns":  {[]int{0, 1}, []int{0}},
		"all go and two return":    {[]int{0, 1, 2}, []int{0, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.StartReplicated(t, harness.Config{})
			c.AddWorker()
			c.AwaitStreamReplicas(3)
			c.AwaitHost(c.AddAgent(), api.HostUp)
			c.StartTask(c.HeldTask("through"))
			for i, server := range order.down {
				c.Servers[server].Stop()
				if i == 0 { // The first to go misses this.
					c.StartTask(c.HeldTask("between"))
				}
			}
			began := time.Now()
			for _, server := range order.back {
				c.Servers[server].Start()
			}
			c.StartTask(c.HeldTask("after"))
			took := time.Since(began)
			t.Log("scheduling resumed after", took)
			if took > resumeLimit {
				t.Errorf("that is over %s", resumeLimit)
			}
			c.Finish("through", "between", "after")
			c.CheckStartedOnce("through", "between", "after")
		})
	}
}

func TestAWorkerIsNotReadyWithoutAMajority(t *testing.T) {
	t.Parallel()
	c := harness.StartReplicated(t, harness.Config{})
	address := harness.ReserveAddress(t)
	c.AddWorker("--http", address, "--server", "nats://"+c.Addresses[0])
	c.AwaitStreamReplicas(3)
	awaitReadiness(c.Cluster, address, "200 ok")
	c.Servers[1].Kill()
	c.Servers[2].Kill()
	awaitReadiness(c.Cluster, address, "503")
	c.Servers[2].Start()
	awaitReadiness(c.Cluster, address, "200 ok")
}
