package manual

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/tests/need"
)

// patience bounds every wait. It is there to end a test that hangs.
var patience = flag.Duration("patience", 2*time.Minute, "how long to wait for one command")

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
	// go test knows nothing of what install builds, but it does track what a test opens.
	for _, dir := range []string{"cmd", "internal", "pkg"} {
		must(t, filepath.WalkDir(filepath.Join(repository, dir), func(_ string, _ fs.DirEntry, err error) error { return err }))
	}
	t.Run("faulty pages", func(t *testing.T) { testFaultyPages(t, in) })
	for _, p := range allPages(t) {
		if !slices.ContainsFunc(p.blocks, func(b block) bool { return b.first.text != "" || b.runs() }) {
			continue
		}
		t.Run(strings.ReplaceAll(strings.TrimPrefix(p.name, "docs/"), "/", "-"), func(t *testing.T) {
			t.Parallel()
			must(t, newShell(t, in).runPage(p))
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
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(b.text), 0o755)); err != nil {
				return err
			}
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
			c.exits, c.upLine = b.exits, cmp.Or(b.staysUp, c.upLine)
		}
		if err := s.runUntilShown(c); err != nil {
			return fmt.Errorf("%s: %s%w", p.at(c.line), c.text, err)
		}
	}
	return nil
}

// runUntilShown repeats a command that only looks, since a reader types more slowly than a pool acts.
func (s *shell) runUntilShown(c command) (err error) {
	eventually(func() bool {
		var j job
		if j, err = s.run(c); err == nil {
			err = checkShown(c.shown, j.output())
		}
		if err != nil {
			err = fmt.Errorf("%w; it printed:\n%s", err, j.output())
		} else {
			s.t.Logf("$ %s%s", c.text, j.output())
		}
		return !errors.Is(err, errNotShown) || !c.onlyLooks()
	})
	return err
}

// stopped matches the last words of a daemon that cannot go on.
var stopped = regexp.MustCompile(`(?m)^(scheduler|runtime-agent|billet): `)

func (s *shell) run(c command) (job, error) {
	apart := c.upLine != "" && !c.background
	j := s.enter(c.text, apart)
	up := func(daemons int) bool { return strings.Count(j.output(), c.upLine) >= daemons }
	var code string
	var ended bool
	if !eventually(func() bool { code, _, ended = j.end(); return ended || apart && up(1) }) {
		return j, errors.New("it has not ended")
	}
	if ended && code != strconv.Itoa(c.exits) {
		return j, fmt.Errorf("it exited with %s, not %d", code, c.exits)
	}
	if daemons := j.newJobs(); c.upLine != "" && c.background {
		if eventually(func() bool { return up(daemons) || stopped.MatchString(j.output()) }); !up(daemons) {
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

func (c command) onlyLooks() bool {
	looks := []string{"activity", "hosts", "logs", "queues", "services", "status", "tasks", "why"}
	return len(c.calls) > 0 && slices.Contains(looks, subcommand(c.calls[0]))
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
		if want = squeezed(want); want == "" || want == "…" {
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
	deadline := time.Now().Add(*patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
