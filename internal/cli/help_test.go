package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/text/phrase"
)

var shellWord = regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)

// invocations returns the arguments of each billet in some lines for a shell.
func invocations(lines string) (all [][]string) {
	for line := range strings.Lines(strings.ReplaceAll(lines, "\\\n", " ")) {
		words := shellWord.FindAllString(line, -1)
		start := slices.Index(words, "billet")
		if start < 0 {
			continue
		}
		var args []string
		for _, word := range words[start+1:] {
			if slices.Contains([]string{"#", "|", ">", "&", "&&"}, word) {
				break
			}
			args = append(args, strings.Trim(word, `'"`))
		}
		all = append(all, args)
	}
	return all
}

// parse does all that billet does with a command line before it acts.
func parse(args []string) (*cobra.Command, error) {
	root := New()
	walk(root, func(cmd *cobra.Command) { cmd.RunE = func(*cobra.Command, []string) error { return nil } })
	root.SetArgs(append([]string{}, args...))
	return root.ExecuteC()
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	walk(New(), func(cmd *cobra.Command) {
		own := false
		for _, args := range invocations(cmd.Example) {
			ran, err := parse(args)
			if err != nil {
				t.Errorf("billet %s: %v", phrase.Command(args), err)
			}
			own = own || strings.HasPrefix(ran.CommandPath(), cmd.CommandPath())
			for _, arg := range args {
				if _, err := os.Stat("../../" + arg); strings.HasPrefix(arg, "examples/") && err != nil {
					t.Errorf("billet %s: %v", phrase.Command(args), err)
				}
			}
		}
		if !own {
			t.Errorf("%s has no example of itself", cmd.CommandPath())
		}
	})
}

func TestTheManualHasEveryCommandAndExitCode(t *testing.T) {
	page, err := os.ReadFile("../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	walk(New(), func(cmd *cobra.Command) {
		name, isSub := strings.CutPrefix(cmd.CommandPath(), "billet ")
		if isSub && cmd.Parent().Name() != "completion" && !regexp.MustCompile("(?m)^\\| [^|]*`"+name+"[ `]").Match(page) {
			t.Errorf("docs/cli.md has no row for %s", name)
		}
	})
	for _, code := range []int{0, exitFailure, exitUsage, exitNoCode, exitSignal} {
		if n := strconv.Itoa(code); !strings.Contains(string(page), "\n| "+n+" ") || !strings.Contains(New().Long, "\n  "+n+" ") {
			t.Errorf("docs/cli.md or the help lacks exit code %d", code)
		}
	}
}

// A word that a list lacks would be refused as a filter.
func TestFlagsTakeEveryWordOfTheAPI(t *testing.T) {
	files, _ := filepath.Glob("../../pkg/api/*.go")
	var source []byte
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		source = append(source, data...)
	}
	for name, listed := range map[string][]string{
		"TaskState":   cmdline.Strings(taskStates),
		"HostState":   cmdline.Strings(hostStates),
		"Exclusivity": cmdline.Strings(exclusivities),
		"EventKind":   cmdline.Strings(eventKinds),
	} {
		var declared []string
		for _, match := range regexp.MustCompile(`\w +`+name+` = "(.*)"`).FindAllSubmatch(source, -1) {
			declared = append(declared, string(match[1]))
		}
		slices.Sort(declared)
		slices.Sort(listed)
		if !slices.Equal(declared, listed) {
			t.Errorf("api declares the %ss %v, and flags take %v", name, declared, listed)
		}
	}
}

func TestOtherToolsWordsLeadToCommands(t *testing.T) {
	names := []string{"--version"}
	for _, cmd := range New().Commands() {
		names = append(names, cmd.Name())
	}
	for word, meant := range foreignCommands {
		name, _, _ := strings.Cut(meant, " ")
		if !slices.Contains(names, name) || slices.Contains(names, word) {
			t.Errorf("%q cannot lead to %q", word, meant)
		}
	}
}
