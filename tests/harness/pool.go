package harness

import (
	"errors"
	"fmt"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
)

// Retry repeats a call of the client through an outage, which on a busy machine can last
// longer than the client waits. The call must be safe to repeat.
func (c *Cluster) Retry(call func() error) {
	c.T.Helper()
	var err error
	expect.Eventually(c.T, func() error {
		err = call()
		if errors.Is(err, client.ErrNoServer) || errors.Is(err, client.ErrNoWorker) {
			return err
		}
		return nil
	})
	expect.NoError(c.T, err)
}

// Submit returns once a worker has accepted the tasks, as one document. It may send them
// again, so each needs an id.
func (c *Cluster) Submit(tasks ...api.Task) {
	c.T.Helper()
	c.submitDocument(api.Document{Tasks: tasks})
}

func (c *Cluster) submitDocument(document api.Document) {
	c.T.Helper()
	c.Retry(func() error {
		_, err := c.Client.Submit(c.Context(), document)
		return err
	})
}

// Cancel returns once a worker has accepted the request.
func (c *Cluster) Cancel(ids ...string) {
	c.T.Helper()
	c.Retry(func() error { return c.Client.Cancel(c.Context(), ids...) })
}

// Drain begins to drain a host, without waiting for it to be empty.
func (c *Cluster) Drain(host string) {
	c.T.Helper()
	c.Retry(func() error { return c.Client.Drain(c.Context(), host, client.DrainOptions{}) })
}

// ApplySettings replaces the pool's settings.
func (c *Cluster) ApplySettings(settings api.Settings) {
	c.T.Helper()
	c.Retry(func() error { return c.Client.ApplySettings(c.Context(), settings) })
}

// Status returns a task's status.
func (c *Cluster) Status(id string) (status api.TaskStatus) {
	c.T.Helper()
	c.Retry(func() (err error) {
		status, err = c.Client.Status(c.Context(), id)
		return err
	})
	return status
}

// AwaitState waits for a task to be in a state, and fails at once if it ends in another.
func (c *Cluster) AwaitState(id string, want api.TaskState) (status api.TaskStatus) {
	c.T.Helper()
	expect.Eventually(c.T, func() error {
		status = c.Status(id)
		return expect.That(status.State == want || status.State.Final(), "task %s is %s, not %s", id, status.State, want)
	})
	if status.State != want {
		c.T.Fatalf("task %s is %s (%s), not %s", id, status.State, status.Reason, want)
	}
	return status
}

// AwaitHost waits for a host to be in a state.
func (c *Cluster) AwaitHost(id string, want api.HostState) (status api.HostStatus) {
	c.T.Helper()
	expect.Eventually(c.T, func() error {
		for host, err := range c.Client.Hosts(c.T.Context()) {
			if err != nil {
				return err
			}
			if host.ID == id {
				status = host
				return expect.That(host.State == want, "host %s is %s, not %s", id, host.State, want)
			}
		}
		return fmt.Errorf("the pool has no host %s", id)
	})
	return status
}

// CheckIdle checks that no host and no queue is charged with anything.
func (c *Cluster) CheckIdle() {
	c.T.Helper()
	for host, err := range c.Client.Hosts(c.Context()) {
		expect.NoError(c.T, err)
		c.checkUnused("host "+host.ID, activity.Usage{Tasks: host.Tasks, Resources: host.Used})
	}
	for queue, err := range c.Client.Queues(c.Context()) {
		expect.NoError(c.T, err)
		for _, usage := range []activity.Usage{queue.Active, queue.Reserved, queue.Waiting} {
			c.checkUnused("queue "+queue.Path, usage)
		}
		if queue.Share != nil && *queue.Share != 0 {
			c.T.Errorf("queue %s still has a share of %v", queue.Path, *queue.Share)
		}
	}
}

func (c *Cluster) checkUnused(name string, usage activity.Usage) {
	c.T.Helper()
	for resource, quantity := range usage.Resources {
		if quantity != 0 {
			c.T.Errorf("%s is still charged with %s %s", name, resource, quantity.Text(resource))
		}
	}
	if usage.Tasks != 0 {
		c.T.Errorf("%s is still charged with %d tasks", name, usage.Tasks)
	}
}
