package e2e

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

const transferSize = 16 << 20

// hostBehindProxy returns a pool whose only host in service reaches NATS through a proxy.
func hostBehindProxy(t *testing.T, config harness.Config) (c *harness.Cluster, host string, proxy *harness.Proxy) {
	t.Parallel()
	config.Hosts = 1
	c = harness.Start(t, config)
	c.Drain("h1")
	proxy = c.StartProxy()
	host = c.AddAgent("--server", proxy.URL)
	c.AwaitHost(host, api.HostUp)
	return c, host, proxy
}

// transferringTask returns a task that turns a large input into a large output once it is released, and a check of the result.
func transferringTask(c *harness.Cluster, id string) (task api.Task, check func()) {
	data := make([]byte, transferSize)
	_, _ = rand.Read(data)
	task = c.ScriptTask(id, "mark start; hold; { echo shifted; tr 'a-z' 'b-za' <in; } >out; sha256sum <in >sums; sha256sum <out >>sums; mark end")
	task.Inputs = []api.Input{{Path: c.WriteFile(id+".in", string(data)), To: "in"}}
	task.Outputs = []string{"out", "sums"}
	task.LostAfter = new(api.Duration(time.Hour))
	return task, func() {
		c.T.Helper()
		if status := c.AwaitState(id, api.Succeeded); status.Attempt != 1 {
			c.T.Errorf("it took %d attempts", status.Attempt)
		}
		c.CheckStartedOnce(id)
		dir := c.T.TempDir()
		_, err := c.Client.Fetch(c.Context(), id, dir, client.FetchOptions{})
		expect.NoError(c.T, err)
		out := harness.ReadFile(c.T, filepath.Join(dir, "out"))
		want := fmt.Sprintf("%x  -\n%x  -\n", sha256.Sum256(data), sha256.Sum256([]byte(out)))
		if got := harness.ReadFile(c.T, filepath.Join(dir, "sums")); got != want {
			c.T.Errorf("the task saw the digests %q, and the test %q", got, want)
		}
	}
}

// interrupt begins a transfer, and causes a fault when it is half done.
func interrupt(c *harness.Cluster, proxy *harness.Proxy, begin, fault func()) {
	c.T.Helper()
	proxy.CutAfter(transferSize / 2)
	begin()
	expect.Eventually(c.T, func() error { return expect.That(proxy.IsCut(), "the transfer is not half done") })
	fault()
	proxy.Restore()
}

func TestTransfersOutlastTheirAgent(t *testing.T) {
	c, host, proxy := hostBehindProxy(t, harness.Config{Embedded: true})
	task, check := transferringTask(c, "job")
	agent := c.Agents[host]
	interrupt(c, proxy, func() { c.Submit(task) }, agent.Kill)
	if len(c.Marks().Where("start", "job")) > 0 {
		t.Fatal("the task started without all of its input")
	}
	agent.Start()
	c.AwaitState("job", api.Running)

	interrupt(c, proxy, func() { c.Release("job") }, agent.Kill)
	if status := c.Status("job"); status.State != api.Running {
		t.Fatalf("it is %s without all of its outputs", status.State)
	}
	agent.Start()
	check()
}

func TestTransfersOutlastATakeover(t *testing.T) {
	c, _, proxy := hostBehindProxy(t, harness.Config{})
	task, check := transferringTask(c, "job")
	replaceWriter := func() {
		writer := c.Writer()
		writer.Kill()
		c.Writer()
		writer.Start()
	}
	interrupt(c, proxy, func() { c.Submit(task) }, replaceWriter)
	c.AwaitState("job", api.Running)
	interrupt(c, proxy, func() { c.Release("job") }, replaceWriter)
	check()
}

func TestServiceTakesNewInputsAndKeepsItsData(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	code := t.TempDir()
	service := api.Service{Name: "app", Command: []string{"./run"}, Inputs: []api.Input{{Path: code}}}
	var want []string
	for _, version := range []string{"one", "two"} {
		expect.NoError(t, os.RemoveAll(filepath.Join(code, "one")))
		expect.NoError(t, os.WriteFile(filepath.Join(code, version), nil, 0o644))
		expect.NoError(t, os.WriteFile(filepath.Join(code, "run"), []byte("#!/bin/sh\necho * >>seen; exec sleep 600\n"), 0o755))
		c.Deploy(service)
		want = append(want, map[string]string{"one": "one run", "two": "run seen two"}[version])
		expect.Eventually(t, func() error {
			seen := strings.TrimSpace(harness.ReadFile(t, filepath.Join(c.Path("h1"), "services", "app", "0", "seen")))
			return expect.That(seen == strings.Join(want, "\n"), "the replica's processes saw %q", seen)
		})
	}
}
