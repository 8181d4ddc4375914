package cli

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rogpeppe/go-internal/testscript"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/bench"
	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/need"
	"github.com/billet-sched/billet/tests/nettest"
	"github.com/billet-sched/billet/tests/pids"
)

func TestMain(m *testing.M) {
	supervisor.Main()
	bench.Main()
	testscript.Main(m, map[string]func(){"billet": func() { os.Exit(Main(os.Args[1:])) }, "terminal": onTerminal})
}

func TestScripts(t *testing.T) {
	examples, err := filepath.Abs("../../examples")
	if err != nil {
		t.Fatal(err)
	}
	closed := nettest.ClosedPort(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true, Deadline: time.Now().Add(8 * time.Minute),
		Setup: func(env *testscript.Env) error {
			// No script may reach a pool that happens to run on the default port.
			env.Setenv("NATS_URL", closed)
			env.Setenv("EXAMPLES", examples)
			env.Setenv("PRINT_PID", "echo "+pids.Self)
			return nil
		},
		Condition: func(name string) (bool, error) {
			switch name {
			case "root":
				return os.Geteuid() == 0, nil
			case "sandboxes":
				return need.HasSandboxes(), nil
			}
			return false, errors.New("unknown condition")
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"pool": startPool, "host": startHost, "server": startServer, "exits": exits, "eventually": eventually, "json": checkJSON,
			"alive": alive,
		},
	})
}

// pool starts a pool with one host, h1, and points NATS_URL at it.
func startPool(ts *testscript.TestScript, _ bool, _ []string) {
	a := &app{pool: api.DefaultPool, stdout: output.New(io.Discard), stderr: output.New(io.Discard)}
	pool := localPool{listen: freePort, dataDir: ts.MkAbs("pool"), host: api.Host{
		ID: "h1", Zone: "z1", Pod: "p1", Cluster: "c1", Tags: []string{"ssd"}, Labels: map[string]string{"rack": "r7"},
		Capacity: api.Resources{api.CPU: 2 * api.Core, api.Memory: 4 << 30, api.GPU: 0, api.Disk: 20 << 30, "licence": 2}, MemoryThreshold: 100,
	}}
	ctx, cancel := context.WithCancel(context.Background())
	up, ended := make(chan string), make(chan error, 1)
	go func() {
		defer close(ended)
		ended <- pool.run(ctx, a, func(ctx context.Context, _ *client.Client, _ api.HostStatus) error {
			up <- a.access.Server
			<-ctx.Done()
			return nil
		})
	}()
	ts.Defer(func() {
		cancel()
		ts.Check(<-ended)
	})
	select {
	case url := <-up:
		ts.Setenv("NATS_URL", url)
	case err := <-ended:
		ts.Fatalf("the pool did not start: %v", err)
	}
}

// host ID adds a host with two cores to the pool, in a zone of its own name.
func startHost(ts *testscript.TestScript, _ bool, args []string) {
	a := &app{access: bus.Access{Server: ts.Getenv("NATS_URL")}}
	cfg := agent.Config{DataDir: ts.MkAbs(args[0]), StopTasks: true, Host: api.Host{
		ID: args[0], Zone: args[0], Capacity: api.Resources{api.CPU: 2 * api.Core, api.Memory: 4 << 30, api.GPU: 0}, MemoryThreshold: 100,
	}}
	running := a.startComponent(context.Background(), "agent", bus.AsHost(args[0]), func() {}, func(ctx context.Context, nc *nats.Conn, _ trace.Tracer) error {
		cfg.Conn = nc
		return agent.Run(ctx, cfg)
	})
	ts.Defer(func() {
		var err error
		running.stop(&err)
		ts.Check(err)
	})
	eventually(ts, false, []string{"^" + args[0] + " +up ", "billet", "hosts"})
}

// server starts NATS alone. NATS_URL and LISTEN get its address.
func startServer(ts *testscript.TestScript, _ bool, _ []string) {
	server, err := embedded.Start(embedded.Config{Listen: freePort, DataDir: ts.MkAbs("nats")})
	ts.Check(err)
	ts.Defer(server.Stop)
	ts.Setenv("NATS_URL", server.URL())
	ts.Setenv("LISTEN", strings.TrimPrefix(server.URL(), "nats://"))
}

// exits CODE COMMAND... is exec with a check of the exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

// alive FILE checks for the process of a task that has run $PRINT_PID into the file.
func alive(ts *testscript.TestScript, negated bool, args []string) {
	process, err := pids.Read(ts.MkAbs(args[0]))
	ts.Check(err)
	if process.Alive() == negated {
		ts.Fatalf("the process is alive: %t", negated)
	}
}

// eventually PATTERN COMMAND... repeats a command until its stdout matches.
func eventually(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if ts.Exec(args[1], args[2:]...) == nil && pattern.MatchString(ts.ReadFile("stdout")) {
			return
		}
	}
	ts.Fatalf("the output never matched %q", args[0])
}

// json [-lines] PATH=JSON... checks that stdout is one JSON value and nothing
// else, or with -lines one a line, and what is found at paths such as .0.id.
// A path that ends in .# counts a list.
func checkJSON(ts *testscript.TestScript, _ bool, args []string) {
	text := ts.ReadFile("stdout")
	if args[0] == "-lines" {
		text, args = "["+strings.ReplaceAll(strings.TrimSpace(text), "\n", ",")+"]", args[1:]
	}
	var root any
	ts.Check(json.Unmarshal([]byte(text), &root))
	for _, arg := range args {
		path, want, _ := strings.Cut(arg, "=")
		got, err := json.Marshal(lookUp(root, path))
		ts.Check(err)
		if string(got) != want {
			ts.Fatalf("%s is %s, want %s", path, got, want)
		}
	}
}

func lookUp(value any, path string) any {
	for _, key := range strings.FieldsFunc(path, func(r rune) bool { return r == '.' }) {
		list, _ := value.([]any)
		object, _ := value.(map[string]any)
		switch i, err := strconv.Atoi(key); {
		case key == "#":
			value = len(list)
		case err == nil && i < len(list):
			value = list[i]
		default:
			value = object[key]
		}
	}
	return value
}
