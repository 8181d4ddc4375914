package tests

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

func TestEnvIsShownOnlyToItsTask(t *testing.T) {
	t.Parallel()
	const secret = "hunter2hunter2"
	c := startCluster(t, setup{})
	p := connectPlain(t, c.url)
	shown := map[string]string{}

	tasks := []api.Task{
		c.script("reads", `printf %s "$TOKEN" >"$dir/token"`),
		c.script("fails", "exit 3"),
		{ID: "unstartable", Command: []string{"no-such-program"}},
		on("nowhere", c.quick("waits")),
	}
	for i := range tasks {
		tasks[i].Env = map[string]string{"TOKEN": secret}
	}
	tasks[2].Env["PATH"] = c.path(secret)
	c.submit(tasks...)
	c.await("reads", api.Succeeded)
	c.await("fails", api.Failed)
	c.await("unstartable", api.Failed)
	if got := readFile(t, c.path("token")); got != secret {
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
			must(t, os.WriteFile(c.path("refused.json"), []byte(doc), 0o600))
			out := c.billet("submit", c.path("refused.json"))
			if shown["billet submit"] += out.stdout + out.stderr; out.code == 0 {
				t.Errorf("billet submit accepts %s", doc)
			}
		}
	}
	for _, args := range [][]string{{"tasks", "-o", "json"}, {"status", "unstartable"}, {"why", "waits"}} {
		out := c.billet(args[0], args[1:]...)
		if shown["billet "+args[0]] = out.stdout + out.stderr; out.code != 0 {
			t.Errorf("billet %v: %+v", args, out)
		}
	}
	// The inbox is read in order, so this task's end follows every rejection.
	c.submit(c.quick("last"))
	if got := len(c.events("last").of("")) - len(c.agents); got < len(refused) {
		t.Errorf("%d messages were rejected, want %d or more", got, len(refused))
	}

	eventually(t, func() error {
		for _, stream := range []bus.Stream{bus.Events, bus.Activity} {
			shown[string(stream)] = ""
			for _, msg := range c.stored(stream) {
				shown[string(stream)] += fmt.Sprintf("%s %v %s\n", msg.Subject, msg.Header, msg.Data)
			}
		}
		records := shown[string(bus.Activity)]
		return unless(strings.Contains(records, `"waits"`) && strings.Contains(records, `"last"`), "activity is incomplete: %s", records)
	})
	for _, process := range c.all {
		shown["the log of "+process.name] = process.log()
	}
	for id := range c.agents {
		shown["the supervisor's log on "+id] = supervisorLog(t, c.path(id))
	}
	for where, text := range shown {
		for line := range strings.Lines(text) {
			if strings.Contains(line, secret) {
				t.Errorf("the secret is in %s: %s", where, line)
			}
		}
	}
}
