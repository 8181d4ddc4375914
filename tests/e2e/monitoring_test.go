package e2e

import (
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/harness"
)

func TestMetricsAndReadinessFollowThePool(t *testing.T) {
	t.Parallel()
	listen := []string{"--http", "127.0.0.1:0"}
	c := harness.Start(t, harness.Config{Hosts: 1, WorkerFlags: listen, AgentFlags: listen})
	writer := c.Writer()
	follower := c.Workers[0]
	agent := c.Agents["h1"]
	if follower == writer {
		follower = c.Workers[1]
	}
	c.Submit(c.QuickTask("done"))
	c.AwaitState("done", api.Succeeded)
	c.StartTask(c.HeldTask("runs"))
	c.Submit(harness.OnHost("nowhere", c.QuickTask("waits")))
	poolMetrics := []string{
		`billet_writer{pool="default"} 1`,
		`billet_tasks{pool="default",state="active"} 1`,
		`billet_tasks{pool="default",state="pending"} 1`,
		`billet_queue_tasks{pool="default",queue="default",state="waiting"} 1`,
		`billet_hosts{pool="default",state="up"} 1`,
		`billet_resource_capacity{pool="default",resource="cpu"} 4`,
	}
	writer.AwaitMetrics(append(poolMetrics,
		`billet_resource_used{pool="default",resource="cpu"} 1`,
		`billet_events_total{kind="assigned",pool="default"} 2`,
		`billet_events_total{kind="failed",pool="default"} 0`)...)
	if all := follower.AwaitMetrics(`billet_writer{pool="default"} 0`); strings.Contains(all, "billet_tasks") {
		t.Errorf("a follower reports the pool too:\n%s", all)
	}
	// A follower serves the dashboard too.
	follower.AwaitStatus("task?id=runs", http.StatusOK)
	c.Deploy(c.ScriptedService("db", 1, 0))
	served := writer.AwaitMetrics(`billet_service_replicas{pool="default",service="db",state="ready"} 1`) +
		agent.AwaitMetrics("billet_agent_tasks 1", "billet_agent_replicas 1", "billet_agent_ready 1")
	for _, path := range []string{"deploy/alerts.yaml", "docs/monitoring.md"} {
		names := regexp.MustCompile(`billet_[a-z_]+`).FindAllString(harness.ReadFile(t, filepath.Join(harness.Checkout, path)), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", path)
		}
		for _, name := range names {
			if !strings.Contains(served, "\n"+name) {
				t.Errorf("%s names %s, which is not served", path, name)
			}
		}
	}

	writer.Stop()
	follower.AwaitMetrics(poolMetrics...)
	for _, p := range []*harness.Process{follower, agent} {
		p.AwaitStatus("readyz", http.StatusOK)
	}
	c.Server.Kill()
	for _, p := range []*harness.Process{follower, agent} {
		p.AwaitStatus("readyz", http.StatusServiceUnavailable)
		p.AwaitStatus("healthz", http.StatusOK)
	}
	c.Server.Start()
	for _, p := range []*harness.Process{follower, agent} {
		p.AwaitStatus("readyz", http.StatusOK)
	}
}
