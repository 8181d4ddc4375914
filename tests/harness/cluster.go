package harness

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
)

const (
	// Pool is the pool that a cluster serves.
	Pool = bus.Pool(api.DefaultPool)
	// CoresPerHost is each host's cpu, and so how many tasks it runs at once by default.
	CoresPerHost = 4
	// ClientName owns every task that the harness submits.
	ClientName = "tester"
)

// Config describes a cluster. The zero value is nats-server, two workers, and the hosts
// h1, h2 and h3, each in a zone of its own name.
type Config struct {
	// Embedded runs one `scheduler --embedded` as both the server and the only worker.
	Embedded bool
	Hosts    int
	// WorkerFlags and AgentFlags come last, so they override the harness's own.
	WorkerFlags, AgentFlags []string
	// ServerConfig is added to the configuration of each server of a Replicated cluster.
	ServerConfig string
	// Env is added to the environment of every program.
	Env []string
}

// Cluster is one pool on a server of its own.
type Cluster struct {
	Config
	T testing.TB
	// Dir holds every process's log and data.
	Dir string
	URL string

	Server  *Process
	Workers []*Process
	// Agents are keyed by host id.
	Agents map[string]*Process
	// Processes has all of the above, and any others, in order of creation.
	Processes []*Process

	Client *client.Client
	// NC and JS are a plain connection to the server.
	NC *nats.Conn
	JS jetstream.JetStream
}

// Start returns once one worker writes, any other follows, and every host is up.
func Start(t testing.TB, config Config) *Cluster {
	t.Helper()
	c := New(t, config)
	if config.Embedded {
		c.startEmbeddedServer()
	} else {
		c.startServer("sync_interval: always", "")
		c.AddWorker()
		c.AddWorker()
	}
	c.Writer()
	for range cmp.Or(config.Hosts, 3) {
		c.AddAgent()
	}
	for id := range c.Agents {
		c.AwaitHost(id, api.HostUp)
	}
	c.AwaitWorkers()
	return c
}

// StartServer returns a cluster that has only a nats-server. The arguments are added to its
// configuration, inside the jetstream block and after it.
func StartServer(t testing.TB, jetstreamConfig, otherConfig string) *Cluster {
	t.Helper()
	c := New(t, Config{})
	c.startServer(jetstreamConfig, otherConfig)
	return c
}

// New returns a cluster that has no process yet.
func New(t testing.TB, config Config) *Cluster {
	t.Helper()
	expect.NoError(t, buildPrograms())
	c := &Cluster{Config: config, T: t, Dir: t.TempDir(), Agents: map[string]*Process{}}
	t.Cleanup(c.close)
	return c
}

func (c *Cluster) startServer(jetstreamConfig, otherConfig string) {
	c.T.Helper()
	address := ReserveAddress(c.T)
	c.URL = "nats://" + address
	config := fmt.Sprintf("listen: %q\njetstream {store_dir: %q\n%s}\n", address, c.Path("store"), jetstreamConfig)
	c.Server = c.LaunchServer("nats", config+otherConfig)
	c.Connect()
}

func (c *Cluster) startEmbeddedServer() {
	c.T.Helper()
	address := ReserveAddress(c.T)
	c.URL = "nats://" + address
	flags := []string{"--embedded", "--listen", address, "--data-dir", c.Path("store"), "--log-level", "debug"}
	c.Server = c.Launch("worker", "scheduler", append(flags, c.WorkerFlags...))
	c.Workers = []*Process{c.Server}
	c.Connect()
}

// LaunchServer starts a nats-server with the given configuration.
func (c *Cluster) LaunchServer(name, config string) *Process {
	c.T.Helper()
	path := c.WriteFile(name+".conf", "max_payload: 8MB\n"+config+"\n")
	return c.Launch(name, "nats-server", []string{"--config", path})
}

// Launch starts a program that stays up until the test ends.
func (c *Cluster) Launch(name, program string, args []string) *Process {
	c.T.Helper()
	p := &Process{Name: name, Program: program, t: c.T, args: args, env: c.Environment(), logPath: c.Path(name + ".log")}
	c.Processes = append(c.Processes, p)
	p.Start()
	return p
}

// For returns the cluster for use in a subtest, so that its failures are the subtest's.
// Only the test that started the cluster may add processes or signal them.
func (c *Cluster) For(t testing.TB) *Cluster {
	sub := *c
	sub.T = t
	return &sub
}

// Path returns the path of a file in the cluster's directory.
func (c *Cluster) Path(name string) string { return filepath.Join(c.Dir, name) }

// WriteFile writes a file in the cluster's directory, and returns its path.
func (c *Cluster) WriteFile(name, text string) string {
	c.T.Helper()
	expect.NoError(c.T, os.WriteFile(c.Path(name), []byte(text), 0o600))
	return c.Path(name)
}

// Context bounds one call.
func (c *Cluster) Context() context.Context {
	ctx, cancel := context.WithTimeout(c.T.Context(), expect.Timeout)
	c.T.Cleanup(cancel)
	return ctx
}

// Environment is what programs are given. It has none of the caller's NATS_URL, OTEL_* and the like.
func (c *Cluster) Environment() []string {
	env := []string{
		"PATH=" + BinDir() + ":" + os.Getenv("PATH"),
		"HOME=" + c.Dir,
		// By default, a program that is built with -race sleeps for a second as it exits.
		fmt.Sprintf("GORACE=atexit_sleep_ms=0 log_path=%q", c.Path(raceReportPrefix)),
	}
	return append(env, c.Env...)
}

// raceReportPrefix begins the name of each file in which a program reports data races.
const raceReportPrefix = "race-report"

// Connect waits for the server, and sets Client, NC and JS.
func (c *Cluster) Connect() {
	c.T.Helper()
	timeout := nats.Timeout(expect.Timeout)
	expect.Eventually(c.T, func() (err error) {
		if !c.Server.Running() {
			c.T.Fatal("the server did not start")
		}
		c.NC, err = nats.Connect(c.URL, nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond), timeout)
		return err
	})
	c.T.Cleanup(c.NC.Close)
	var err error
	c.JS, err = jetstream.New(c.NC)
	expect.NoError(c.T, err)
	c.Client, err = client.Connect(c.Context(), client.Config{Server: c.URL, Name: ClientName, Options: []nats.Option{timeout}})
	expect.NoError(c.T, err)
	c.T.Cleanup(c.Client.Close)
}

// Reconnect replaces the client. After the store has gone back in time, the old client
// would wait for a position that the pool has lost.
func (c *Cluster) Reconnect() {
	c.T.Helper()
	c.Client.Close()
	c.Connect()
}

// AddWorker starts another worker, without waiting for it.
func (c *Cluster) AddWorker(flags ...string) *Process {
	c.T.Helper()
	name := fmt.Sprintf("worker%d", len(c.Workers)+1)
	defaults := []string{"--server", c.URL, "--log-level", "debug"}
	worker := c.Launch(name, "scheduler", slices.Concat(defaults, c.WorkerFlags, flags))
	c.Workers = append(c.Workers, worker)
	return worker
}

// AddAgent starts the next host and returns its id, without waiting for it to be up.
func (c *Cluster) AddAgent(flags ...string) string {
	c.T.Helper()
	id := fmt.Sprintf("h%d", len(c.Agents)+1)
	defaults := []string{"--server", c.URL, "--id", id, "--zone", id, "--data-dir", c.Path(id), "--log-level", "debug"}
	c.Agents[id] = c.Launch(id, "runtime-agent", slices.Concat(defaults, fixedCapacity(), c.AgentFlags, flags))
	return id
}

// fixedCapacity returns agent flags that keep the real machine's size and load from deciding a test.
func fixedCapacity() []string {
	return []string{"--capacity", fmt.Sprintf("cpu=%d,memory=8Gi", CoresPerHost), "--memory-threshold", "100"}
}

// AwaitWorkers waits until every worker writes or follows.
func (c *Cluster) AwaitWorkers() {
	c.T.Helper()
	for _, w := range c.Workers {
		expect.Eventually(c.T, func() error {
			hasRole := len(w.LogLines("writing")) > 0 || len(w.LogLines("following")) > 0
			return expect.That(hasRole, "%s neither writes nor follows", w.Name)
		})
	}
}

// Writer returns the worker that took over last. It waits while there is none, or while
// that worker is dead or paused.
func (c *Cluster) Writer() *Process {
	c.T.Helper()
	var latest *Process
	expect.Eventually(c.T, func() error {
		var position uint64
		for _, w := range c.Workers {
			for _, line := range w.LogLines("writing") {
				if line.Ledger > position {
					latest = w
					position = line.Ledger
				}
			}
		}
		return expect.That(position > 0 && latest.Running() && !latest.paused, "no worker has taken over")
	})
	return latest
}

// close ends every process. If the test has failed, it prints the end of each log.
func (c *Cluster) close() {
	for _, p := range slices.Backward(c.Processes) {
		p.close()
	}
	var supervisors sync.WaitGroup
	for id := range c.Agents {
		supervisors.Go(func() { StopSupervisor(c.T, c.Path(id)) })
	}
	supervisors.Wait()
	c.checkNoRace()
	if !c.T.Failed() {
		return
	}
	for _, p := range c.Processes {
		c.T.Logf("the log of %s ends:\n%s", p.Name, lastLines(p.Log()))
	}
	c.T.Logf("the tasks' marks end:\n%s", lastLines(ReadFile(c.T, c.Path(MarksFile))))
}

func (c *Cluster) checkNoRace() {
	reports, err := filepath.Glob(c.Path(raceReportPrefix + ".*"))
	if err != nil {
		c.T.Error(err)
	}
	for _, path := range reports {
		c.T.Errorf("a program has reported a data race:\n%.8000s", ReadFile(c.T, path))
	}
}
