package manual

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli"
	"github.com/billet-sched/billet/internal/daemon/agentcmd"
	"github.com/billet-sched/billet/internal/daemon/schedulercmd"
)

var programs = map[string]func() *cobra.Command{
	"billet":        cli.New,
	"scheduler":     schedulercmd.New,
	"runtime-agent": agentcmd.New,
}

// find returns the command that a call names, with what cobra adds only as it runs.
func find(words []string) (*cobra.Command, []string, error) {
	root := programs[words[0]]()
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd(words[1:]...)
	cmd, args, err := root.Find(words[1:])
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	return cmd, args, err
}

// exitUsage is billet's code for a wrong command line, which a page may show on purpose.
const exitUsage = 2

func TestCommandsParse(t *testing.T) {
	for _, p := range allPages(t) {
		for _, b := range p.blocks {
			if !b.isShell() {
				continue
			}
			commands, err := b.commands()
			if err != nil {
				t.Errorf("%s: %v", p.at(b.line), err)
			}
			if b.exits == exitUsage && len(commands) > 0 {
				commands = commands[:len(commands)-1]
			}
			for _, c := range commands {
				for _, words := range c.calls {
					if err := checkCall(words); err != nil {
						t.Errorf("%s: %s: %v", p.at(c.line), strings.Join(words, " "), err)
					}
				}
			}
		}
	}
}

func checkCall(words []string) error {
	if words[0] == "go" {
		return checkGo(words[1:])
	}
	if programs[words[0]] == nil {
		return nil
	}
	cmd, args, err := find(words)
	if err != nil {
		return err
	}
	if err := cmd.ParseFlags(args); err != nil || cmd.Flags().Changed("help") {
		return err
	}
	return errors.Join(cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
}

var testFunction = regexp.MustCompile(`(?m)^func ((?:Test|Benchmark)\w+)`)

// checkGo finds a -run or a -bench that matches nothing, which go test would pass.
func checkGo(args []string) error {
	if err := checkPaths(args); err != nil {
		return err
	}
	for i, arg := range args {
		if arg != "-run" && arg != "-bench" || i+1 == len(args) || args[i+1] == "^$" {
			continue
		}
		pattern, err := regexp.Compile(args[i+1])
		if err != nil {
			return err
		}
		if names, err := testNames(args); err != nil || !slices.ContainsFunc(names, pattern.MatchString) {
			return errors.Join(fmt.Errorf("%s %s matches nothing there", arg, pattern), err)
		}
	}
	return nil
}

// testNames lists the tests and benchmarks of the packages among args.
func testNames(args []string) (names []string, err error) {
	for _, arg := range args {
		if !strings.HasPrefix(arg, "./") {
			continue
		}
		files, err := filepath.Glob(filepath.Join(repository, arg, "*_test.go"))
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			source, err := os.ReadFile(file)
			if err != nil {
				return nil, err
			}
			for _, match := range testFunction.FindAllStringSubmatch(string(source), -1) {
				names = append(names, match[1])
			}
		}
	}
	return names, nil
}

func checkPaths(args []string) error {
	for _, arg := range args {
		if !strings.HasPrefix(arg, "./") {
			continue
		}
		if _, err := os.Stat(path.Join(repository, strings.TrimSuffix(arg, "..."))); err != nil {
			return err
		}
	}
	return nil
}

func TestMentionsNameRealCommandsFlagsAndFiles(t *testing.T) {
	for _, p := range allPages(t) {
		for _, span := range p.spans {
			if err := checkMention(span.text); err != nil {
				t.Errorf("%s: %s: %v", p.at(span.line), span.text, err)
			}
		}
	}
}

var (
	// mentionStart leaves out placeholders, as in "billet COMMAND --help".
	mentionStart = regexp.MustCompile(`^(billet|scheduler|runtime-agent)( [a-z]+\b)*`)
	sourcePath   = regexp.MustCompile(`^(cmd|deploy|examples|internal|pkg|tests)/[\w./-]*$`)
	longFlag     = regexp.MustCompile(`--([a-z][a-z-]*)`)
)

// checkMention checks what is quoted in a sentence or a table, where a command need not be whole.
func checkMention(text string) error {
	if sourcePath.MatchString(text) {
		return checkPaths([]string{"./" + text})
	}
	if strings.HasPrefix(text, "go ") {
		return checkGo(strings.Fields(strings.ReplaceAll(text, "'", "")))
	}
	text, _, _ = strings.Cut(text, " -- ")
	start := mentionStart.FindString(text)
	if start == "" || !strings.HasPrefix(text+" ", start+" ") {
		return nil
	}
	cmd, args, err := find(strings.Fields(start))
	if err == nil && len(args) > 0 && cmd.HasSubCommands() {
		err = cmd.ValidateArgs(args)
	}
	if err != nil {
		return err
	}
	for _, flag := range longFlag.FindAllStringSubmatch(text, -1) {
		if !hasFlag(cmd, flag[1]) {
			return fmt.Errorf("%s has no --%s", cmd.CommandPath(), flag[1])
		}
	}
	return nil
}

// hasFlag looks among the subcommands too, since a mention may not get as far as naming one.
func hasFlag(cmd *cobra.Command, name string) bool {
	return cmd.Flag(name) != nil || slices.ContainsFunc(cmd.Commands(), func(sub *cobra.Command) bool { return hasFlag(sub, name) })
}
