package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

func TestEnvIsShownOnlyToItsTask(t *testing.T) {
	t.Parallel()
	const secret = "hunter2hunter2"
	c := harness.Start(t, harness.Config{})
	p := connectPlain(t, c.URL)
	shown := map[string]string{}

	tasks := []api.Task{
		c.ScriptTask("reads", `printf %s "$TOKEN" >"$dir/token"`),
		c.ScriptTask("fails", "exit 3"),
		{ID: "unstartable", Command: []string{"no-such-program"}},
		harness.OnHost("nowhere", c.QuickTask("waits")),
	}
	for i := range tasks {
		tasks[i].Env = map[string]string{"TOKEN": secret}
	}
	tasks[2].Env["PATH"] = c.Path(secret)
	c.Submit(tasks...)
	c.AwaitState("reads", api.Succeeded)
	c.AwaitState("fails", api.Failed)
	c.AwaitState("unstartable", api.Failed)
	if got := harness.ReadFile(t, c.Path("token")); got != secret {
		t.Fatalf("the task itself got %q", got)
	}

	refused := []string{
		`{"tasks": [{"id": "reads", "command": ["true"], "env": {"TOKEN": "SECRET-2"}}]}`,
		`{"tasks": [{"env": {"TOKEN": "SECRET"}, "colour": "red"}]}`,
		`{"tasks": [{"command": ["true"], "env": {"TOKEN": "SECRET\u0000"}}]}`,
		`{"tasks": [{"command": ["true"], "env": {"TOKEN": ["SECRET"]}}]}`,
		`{"tasks": [{"command": ["true"], "env": {"TOKEN=SECRET": ""}}]}`,
		`{"tasks": [{"command": ["true"], "env": ["TOKEN=SECRET"]}]}`,
		`{"tasks": [{"command": ["true"], "env": "TOKEN=SECRET"}]}`,
		`{"tasks": [{"command": ["true"], "env": {"TOKEN": SECRET}}]}`,
		`{"tasks": [{"command": ["true"], "env": {"TOKEN": "SECRET`,
	}
	for i, doc := range refused {
		doc = strings.ReplaceAll(doc, "SECRET", secret)
		p.send(doc, nil)
		if i < 3 {
			c.WriteFile("refused.json", doc)
			out := c.Billet("submit", c.Path("refused.json"))
			shown["billet submit"] += out.Stdout + out.Stderr
			if out.Code == 0 {
				t.Errorf("billet submit accepts %s", doc)
			}
		}
	}
	for _, args := range [][]string{{"tasks", "-o", "json"}, {"status", "unstartable"}, {"why", "waits"}} {
		out := c.Billet(args[0], args[1:]...)
		shown["billet "+args[0]] = out.Stdout + out.Stderr
		if out.Code != 0 {
			t.Errorf("billet %v: %+v", args, out)
		}
	}
	// The inbox is read in order, so this task's end follows every rejection.
	c.Submit(c.QuickTask("last"))
	if got := len(c.Events("last").OfTask("")) - len(c.Agents); got < len(refused) {
		t.Errorf("%d messages were rejected, want %d or more", got, len(refused))
	}

	expect.Eventually(t, func() error {
		for _, stream := range []bus.Stream{bus.Events, bus.Activity} {
			shown[string(stream)] = ""
			for _, msg := range c.StreamMessages(stream) {
				shown[string(stream)] += fmt.Sprintf("%s %v %s\n", msg.Subject, msg.Header, msg.Data)
			}
		}
		records := shown[string(bus.Activity)]
		return expect.That(strings.Contains(records, `"waits"`) && strings.Contains(records, `"last"`),
			"activity is incomplete: %s", records)
	})
	for _, process := range c.Processes {
		shown["the log of "+process.Name] = process.Log()
	}
	for id := range c.Agents {
		shown["the supervisor's log on "+id] = harness.SupervisorLog(t, c.Path(id))
	}
	for where, text := range shown {
		for line := range strings.Lines(text) {
			if strings.Contains(line, secret) {
				t.Errorf("the secret is in %s: %s", where, line)
			}
		}
	}
}
