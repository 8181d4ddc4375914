package tests

import (
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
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
			c := newTrio(t, setup{})
			c.addWorker()
			c.awaitCopies(3)
			c.awaitHost(c.addAgent(), api.HostUp)
			c.run(c.held("through"))
			for i, server := range order.down {
				c.servers[server].stop()
				if i == 0 { // The first to go misses this.
					c.run(c.held("between"))
				}
			}
			began := time.Now()
			for _, server := range order.back {
				c.servers[server].start()
			}
			c.run(c.held("after"))
			took := time.Since(began)
			t.Log("scheduling resumed after", took)
			if took > resumeLimit {
				t.Errorf("that is over %s", resumeLimit)
			}
			c.finish("through", "between", "after")
			for _, id := range []string{"through", "between", "after"} {
				must(t, unless(len(c.marks().where("start", id)) == 1, "%s did not start exactly once", id))
			}
		})
	}
}

func TestAWorkerIsNotReadyWithoutAMajority(t *testing.T) {
	t.Parallel()
	c, address := newTrio(t, setup{}), reserveAddress(t)
	c.addWorker("--http", address, "--server", "nats://"+c.addresses[0])
	c.awaitCopies(3)
	awaitReadiness(c.cluster, address, "200 ok")
	c.servers[1].kill()
	c.servers[2].kill()
	awaitReadiness(c.cluster, address, "503")
	c.servers[2].start()
	awaitReadiness(c.cluster, address, "200 ok")
}
