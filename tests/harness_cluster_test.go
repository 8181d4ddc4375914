package tests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// slotsPerHost is each host's cpu, and so how many tasks it runs at once by default.
const slotsPerHost = 4

// clientName owns every task that the harness submits.
const clientName = "tester"

// setup describes a cluster. The zero value is nats-server, two workers, and the
// hosts h1, h2 and h3, each in a zone of its own name.
type setup struct {
	// embedded runs one `scheduler --embedded` as both the server and the only worker.
	embedded bool
	hosts    int
	// workerFlags and agentFlags come last, so they override the harness's own.
	workerFlags, agentFlags []string
	// serverConfig is added to the configuration of each server of a trio.
	serverConfig string
	// env is added to the environment of every Billet program.
	env []string
}

// cluster is one pool on a server of its own. Its methods fail the test on any
// error, and are for the test's goroutine.
type cluster struct {
	t *testing.T
	setup
	dir, url string

	server  *process
	workers []*process
	agents  map[string]*process
	// all has every process, in order of creation.
	all []*process

	client *client.Client
	// nc and js are a plain connection to the server.
	nc *nats.Conn
	js jetstream.JetStream
}

// startCluster returns once a worker writes, the other follows and every host is up.
// When the test ends, so does every process, and a failure prints their logs.
func startCluster(t *testing.T, s setup) *cluster {
	t.Helper()
	c, address := newCluster(t, s), reserveAddress(t)
	c.url = "nats://" + address
	if s.embedded {
		c.server = c.launch("worker", "scheduler", slices.Concat(
			[]string{"--embedded", "--listen", address, "--data-dir", c.path("store"), "--log-level", "debug"}, s.workerFlags))
		c.workers = []*process{c.server}
		c.connect()
	} else {
		c.server = c.launchServer("nats", fmt.Sprintf("listen: %q\njetstream {store_dir: %q, sync_interval: always}", address, c.path("store")))
		c.connect()
		c.addWorker()
		c.addWorker()
	}
	c.writer()
	for range cmp.Or(s.hosts, 3) {
		c.addAgent()
	}
	for id := range c.agents {
		c.awaitHost(id, api.HostUp)
	}
	c.awaitWorkers()
	return c
}

// newCluster returns a cluster that has no process yet.
func newCluster(t *testing.T, s setup) *cluster {
	t.Helper()
	must(t, noteSources())
	c := &cluster{t: t, setup: s, dir: t.TempDir(), agents: map[string]*process{}}
	t.Cleanup(c.close)
	return c
}

func (c *cluster) launchServer(name, config string) *process {
	c.t.Helper()
	must(c.t, os.WriteFile(c.path(name+".conf"), []byte("max_payload: 8MB\n"+config+"\n"), 0o600))
	return c.launch(name, "nats-server", []string{"--config", c.path(name + ".conf")})
}

// in returns the cluster for use in a subtest, so that its failures are the subtest's.
// Processes are for the test that started the cluster to add and to signal.
func (c *cluster) in(t *testing.T) *cluster {
	sub := *c
	sub.t = t
	return &sub
}

func (c *cluster) path(name string) string { return filepath.Join(c.dir, name) }

// environment leaves out the caller's NATS_URL, OTEL_* and CUDA_VISIBLE_DEVICES.
func (c *cluster) environment() []string {
	// Under -race, a program would otherwise linger for a second at its exit.
	return append([]string{"PATH=" + binDir + ":" + os.Getenv("PATH"), "HOME=" + c.dir, "GORACE=atexit_sleep_ms=0"}, c.env...)
}

func (c *cluster) launch(name, program string, args []string) *process {
	c.t.Helper()
	p := &process{t: c.t, name: name, program: program, args: args, env: c.environment(), logPath: c.path(name + ".log")}
	c.all = append(c.all, p)
	p.start()
	return p
}

func (c *cluster) connect() {
	c.t.Helper()
	eventually(c.t, func() (err error) {
		if !c.server.running() {
			c.t.Fatal("the server did not start")
		}
		c.nc, err = nats.Connect(c.url, nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond), nats.Timeout(patience))
		return err
	})
	c.t.Cleanup(c.nc.Close)
	var err error
	c.js, err = jetstream.New(c.nc)
	must(c.t, err)
	c.client, err = client.Connect(c.context(), client.Config{Server: c.url, Name: clientName, Options: []nats.Option{nats.Timeout(patience)}})
	must(c.t, err)
	c.t.Cleanup(c.client.Close)
}

func (c *cluster) addWorker(flags ...string) *process {
	c.t.Helper()
	p := c.launch(fmt.Sprintf("worker%d", len(c.workers)+1), "scheduler",
		slices.Concat([]string{"--server", c.url, "--log-level", "debug"}, c.workerFlags, flags))
	c.workers = append(c.workers, p)
	return p
}

// addAgent starts the next host and returns its id, without waiting for it to be up.
func (c *cluster) addAgent(flags ...string) string {
	c.t.Helper()
	id := fmt.Sprintf("h%d", len(c.agents)+1)
	c.agents[id] = c.launch(id, "runtime-agent", slices.Concat([]string{
		"--server", c.url, "--id", id, "--zone", id, "--data-dir", c.path(id), "--log-level", "debug",
		// The real machine's size and load must not decide a test.
		"--capacity", fmt.Sprintf("cpu=%d,memory=8Gi", slotsPerHost), "--memory-threshold", "100",
	}, c.agentFlags, flags))
	return id
}

// awaitWorkers waits until every worker writes or follows.
func (c *cluster) awaitWorkers() {
	c.t.Helper()
	for _, w := range c.workers {
		eventually(c.t, func() error {
			return unless(len(w.logged("writing"))+len(w.logged("following")) > 0, "%s neither writes nor follows", w.name)
		})
	}
}

// writer returns the worker that took over last, and waits if that one is dead or
// paused, or if there has been none.
func (c *cluster) writer() *process {
	c.t.Helper()
	var latest *process
	eventually(c.t, func() error {
		var position uint64
		for _, w := range c.workers {
			for _, line := range w.logged("writing") {
				if line.Ledger > position {
					latest, position = w, line.Ledger
				}
			}
		}
		return unless(position > 0 && latest.running() && !latest.paused, "no worker has taken over")
	})
	return latest
}

// result is how a command ended.
type result struct {
	stdout, stderr string
	code           int
}

// billet runs the command-line program against the cluster, to its end.
func (c *cluster) billet(subcommand string, args ...string) result {
	c.t.Helper()
	args = append([]string{subcommand, "--server", c.url, "--client", clientName}, args...)
	cmd := command(c.context(), "billet", args, c.environment())
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		must(c.t, err)
	}
	checkSound(c.t, "billet "+subcommand, stderr.String())
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// context bounds one call.
func (c *cluster) context() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	c.t.Cleanup(cancel)
	return ctx
}

func (c *cluster) close() {
	for _, p := range slices.Backward(c.all) {
		p.close()
	}
	// Side by side, since under -race each supervisor lingers for a second.
	var supervisors sync.WaitGroup
	for id := range c.agents {
		supervisors.Go(func() { endSupervisor(c.t, c.path(id)) })
	}
	supervisors.Wait()
	if c.t.Failed() {
		for _, p := range c.all {
			p.showLog()
		}
		marks := readFile(c.t, c.path(marksFile))
		c.t.Logf("the tasks' marks end:\n%s", marks[max(0, len(marks)-4000):])
	}
}
