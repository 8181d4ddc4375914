package manual

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/need"
)

// commandTimeout bounds every wait. It is there to end a test that hangs.
var commandTimeout = flag.Duration("command-timeout", 2*time.Minute, "how long to wait for one command")

func TestMain(m *testing.M) {
	enterSandbox()
	// Pages mostly wait. It is a default, since -parallel is parsed later.
	if err := flag.Set("test.parallel", strconv.Itoa(3*runtime.GOMAXPROCS(0))); err != nil {
		panic(err)
	}
	m.Run()
}

func TestPagesRun(t *testing.T) {
	in := install(t)
	expect.NoError(t, need.Sources())
	t.Run("faulty pages", func(t *testing.T) { testFaultyPages(t, in) })
	for _, p := range allPages(t) {
		if !slices.ContainsFunc(p.blocks, func(b block) bool { return b.first.text != "" || b.runs() }) {
			continue
		}
		t.Run(strings.ReplaceAll(strings.TrimPrefix(p.name, "docs/"), "/", "-"), func(t *testing.T) {
			t.Parallel()
			expect.NoError(t, newShell(t, in).runPage(p))
		})
	}
}

func (s *shell) runPage(p page) error {
	for _, b := range p.blocks {
		if b.needs != "" {
			need.Tool(s.t, b.needs)
		}
		if b.afresh {
			s.stop()
			s.start()
		}
		if b.file != "" {
			path := filepath.Join(s.home(), b.file)
			expect.NoError(s.t, os.MkdirAll(filepath.Dir(path), 0o755))
			expect.NoError(s.t, os.WriteFile(path, []byte(b.text), 0o755))
		}
		if err := s.runBlock(p, block{excerpt: b.first}); err != nil {
			return err
		}
		if b.runs() {
			if err := s.runBlock(p, b); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *shell) runBlock(p page, b block) error {
	commands, err := b.commands()
	if err != nil {
		return fmt.Errorf("%s: %w", p.at(b.line), err)
	}
	for i, c := range commands {
		c.upLine = daemonUpLine(c.calls)
		if i == len(commands)-1 {
			c.exits = b.exits
			c.upLine = cmp.Or(b.staysUp, c.upLine)
		}
		if err := s.runUntilShown(c); err != nil {
			return fmt.Errorf("%s: %s%w", p.at(c.line), c.text, err)
		}
	}
	return nil
}

// runUntilShown repeats a read-only command, since a reader types more slowly than a pool acts.
func (s *shell) runUntilShown(c command) (err error) {
	eventually(func() bool {
		var j job
		j, err = s.run(c)
		if err == nil {
			err = checkShown(c.shown, j.output())
		}
		if err != nil {
			err = fmt.Errorf("%w; it printed:\n%s", err, j.output())
		} else {
			s.t.Logf("$ %s%s", c.text, j.output())
		}
		return !errors.Is(err, errNotShown) || !c.readOnly()
	})
	return err
}

// fatalError matches the message with which a daemon exits.
var fatalError = regexp.MustCompile(`(?m)^(scheduler|runtime-agent|billet): `)

func (s *shell) run(c command) (job, error) {
	ownTerminal := c.upLine != "" && !c.background
	j := s.enter(c.text, ownTerminal)
	up := func(daemons int) bool { return strings.Count(j.output(), c.upLine) >= daemons }
	var code string
	var ended bool
	endedOrUp := func() bool {
		code, _, ended = j.end()
		return ended || ownTerminal && up(1)
	}
	if !eventually(endedOrUp) {
		return j, errors.New("it has not ended")
	}
	if ended && code != strconv.Itoa(c.exits) {
		return j, fmt.Errorf("it exited with %s, not %d", code, c.exits)
	}
	daemons := j.newJobs()
	if c.upLine != "" && c.background {
		eventually(func() bool { return up(daemons) || fatalError.MatchString(j.output()) })
		if !up(daemons) {
			return j, fmt.Errorf("it has not said %q", c.upLine)
		}
	}
	return j, nil
}

// daemonUpLine returns "" if none of the calls starts a daemon.
func daemonUpLine(calls [][]string) string {
	for _, words := range calls {
		switch {
		case words[0] == "runtime-agent":
			return "joined the pool"
		case words[0] == "scheduler" && slices.Contains(words, "--embedded"):
			return "NATS is listening"
		case words[0] == "scheduler":
			return `"worker":`
		case subcommand(words) == "dev":
			return " is up at "
		}
	}
	return ""
}

func (c command) readOnly() bool {
	queries := []string{"activity", "hosts", "logs", "queues", "services", "status", "tasks", "why"}
	return len(c.calls) > 0 && slices.Contains(queries, subcommand(c.calls[0]))
}

func subcommand(words []string) string {
	if words[0] != "billet" {
		return ""
	}
	cmd, _, _ := find(words)
	return cmd.Name()
}

var errNotShown = errors.New("the page shows a line that is missing or out of order")

func checkShown(shown []string, output string) error {
	lines := strings.Split(output, "\n")
	for _, want := range shown {
		want = squeezed(want)
		if want == "" || want == "…" {
			continue
		}
		pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(want), "…", ".*") + "$")
		i := slices.IndexFunc(lines, func(line string) bool { return pattern.MatchString(squeezed(line)) })
		if i < 0 {
			return fmt.Errorf("%w: %s", errNotShown, want)
		}
		lines = lines[i+1:]
	}
	return nil
}

func squeezed(line string) string { return strings.Join(strings.Fields(line), " ") }

func eventually(done func() bool) bool {
	deadline := time.Now().Add(*commandTimeout)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
