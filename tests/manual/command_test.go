package manual

import (
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// command is what a reader types before the shell answers: a line, or the lines of a loop.
type command struct {
	excerpt
	// calls has the words of each simple command in it.
	calls [][]string
	// background means that it has an "&".
	background bool
	// shown is what the page says that it prints.
	shown []string
	// exits is the code that it must end with.
	exits int
	// upLine is set for one that does not end, and is what it prints once it can be used.
	upLine string
}

// commands returns those of a shell block.
func (b block) commands() ([]command, error) {
	if b.language != "console" {
		return parseShell(b.excerpt)
	}
	// Blank lines stand in for the output, so that the commands keep their line numbers.
	lines := strings.Split(b.text, "\n")
	typed := make([]string, len(lines))
	continued := false
	for i, line := range lines {
		if rest, prompted := strings.CutPrefix(line, "$ "); prompted || continued {
			typed[i] = rest
			lines[i] = ""
			continued = strings.HasSuffix(line, `\`)
		}
	}
	commands, err := parseShell(excerpt{b.line, strings.Join(typed, "\n")})
	for i, c := range slices.Backward(commands) {
		start := c.line - b.line
		commands[i].shown = lines[start:]
		lines = lines[:start]
	}
	return commands, err
}

func parseShell(script excerpt) ([]command, error) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script.text), "")
	if err != nil {
		return nil, fmt.Errorf("this is not shell: %w", err)
	}
	var commands []command
	lastLine := uint(0)
	for _, statement := range file.Stmts {
		if statement.Pos().Line() > lastLine {
			commands = append(commands, command{excerpt: excerpt{line: script.line + int(statement.Pos().Line()) - 1}})
		}
		lastLine = statement.End().Line()
		if err := commands[len(commands)-1].add(statement); err != nil {
			return nil, err
		}
	}
	return commands, nil
}

func (c *command) add(statement *syntax.Stmt) error {
	for node := range syntax.Preorder(statement) {
		switch n := node.(type) {
		case *syntax.Stmt:
			c.background = c.background || n.Background
		case *syntax.CallExpr:
			words, err := literals(n.Args)
			if err != nil {
				return err
			}
			words = unwrap(words)
			if len(words) > 0 {
				c.calls = append(c.calls, words)
			}
		}
	}
	var text strings.Builder
	err := syntax.NewPrinter().Print(&text, statement)
	c.text += text.String() + "\n"
	return err
}

// literals takes every variable and substitution for "1", which most flags accept.
func literals(args []*syntax.Word) ([]string, error) {
	config := &expand.Config{
		Env:       expand.FuncEnviron(func(string) string { return "1" }),
		ProcSubst: func(*syntax.ProcSubst) (string, error) { return "1", nil },
		CmdSubst: func(w io.Writer, _ *syntax.CmdSubst) error {
			_, err := io.WriteString(w, "1")
			return err
		},
	}
	var words []string
	for _, arg := range args {
		word, err := expand.Literal(config, arg)
		if err != nil {
			return nil, err
		}
		words = append(words, word)
	}
	return words, nil
}

// wrappers matches the words of a command that runs another, up to that other.
var wrappers = regexp.MustCompile(`^(sudo -u \S+|sudo|env|exec|nohup|go run|ssh \S+|docker compose (exec|run)( -\S+)* \S+)( -\S+| \w+=\S*)* `)

// unwrap finds one of Billet's programs behind a path, or behind a command that runs it.
func unwrap(words []string) []string {
	wrapper := strings.Fields(wrappers.FindString(strings.Join(words, " ")))
	rest := words[min(len(wrapper), len(words)):]
	// In compose.yaml, the service billet has that program as its entry point.
	if i := slices.Index(wrapper, "billet"); i > 0 && wrapper[0] == "docker" && wrapper[2] == "run" {
		rest = words[i:]
	}
	if len(rest) > 0 && programs[path.Base(rest[0])] != nil {
		return append([]string{path.Base(rest[0])}, rest[1:]...)
	}
	return words
}
