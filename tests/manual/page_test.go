package manual

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"

	"github.com/billet-sched/billet/tests/expect"
)

const repository = "../.."

// page is what the tests need of a Markdown file.
type page struct {
	// name is its path in the repository.
	name    string
	blocks  []block
	links   []excerpt
	spans   []excerpt
	anchors []string
}

// excerpt is a piece of a page, and the line where it begins.
type excerpt struct {
	line int
	text string
}

// block is a fenced block with its marks.
type block struct {
	excerpt
	language string
	marks
}

type marks struct {
	notRun, afresh       bool
	file, staysUp, needs string
	first                excerpt
	exits                int
}

func (b block) isShell() bool {
	return b.file == "" && slices.Contains([]string{"sh", "bash", "shell", "console"}, b.language)
}

func (b block) runs() bool { return b.isShell() && !b.notRun }

func (p page) at(line int) string { return fmt.Sprintf("%s:%d", p.name, line) }

// readPages reads the files that match patterns from the top of the repository.
func readPages(t *testing.T, patterns ...string) []page {
	t.Helper()
	var pages []page
	for _, pattern := range patterns {
		paths, err := filepath.Glob(filepath.Join(repository, pattern))
		if err != nil || len(paths) == 0 {
			t.Fatalf("no page matches %s: %v", pattern, err)
		}
		for _, path := range paths {
			source, err := os.ReadFile(path)
			expect.NoError(t, err)
			p, err := parsePage(strings.TrimPrefix(path, repository+"/"), source)
			expect.NoError(t, err)
			pages = append(pages, p)
		}
	}
	return pages
}

func allPages(t *testing.T) []page {
	return readPages(t, "README.md", "docs/*.md", "examples/*/README.md")
}

func parsePage(name string, source []byte) (page, error) {
	p := page{name: name}
	var pending marks
	root := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	err := ast.Walk(root, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		here := func(text string) excerpt {
			return excerpt{1 + bytes.Count(source[:max(0, node.Pos())], []byte("\n")), text}
		}
		switch n := node.(type) {
		case *ast.Heading:
			p.addAnchor(plainText(n, source))
		case *ast.Link:
			p.links = append(p.links, here(string(n.Destination)))
		case *ast.Image:
			p.links = append(p.links, here(string(n.Destination)))
		case *ast.CodeSpan:
			p.spans = append(p.spans, here(plainText(n, source)))
		case *ast.FencedCodeBlock:
			b := block{here(string(n.Lines().Value(source))), string(n.Language(source)), pending}
			b.line++
			if b.language == "" && strings.HasPrefix(b.text, "$ ") {
				b.language = "console"
			}
			p.blocks = append(p.blocks, b)
			pending = marks{}
		case *ast.HTMLBlock:
			html := here(string(n.Lines().Value(source)))
			if n.HasClosure() {
				html.text += string(n.ClosureLine.Value(source))
			}
			if err := pending.add(html, n.NextSibling()); err != nil {
				return ast.WalkStop, fmt.Errorf("%s: %w", p.at(html.line), err)
			}
		}
		return ast.WalkContinue, nil
	})
	return p, err
}

var markPattern = regexp.MustCompile(`(?s)^\s*<!-- (not run|file|first|needs|afresh|exits|stays up)\b:?(.*)-->\s*$`)

// add passes over a comment that is no mark. A misspelt mark shows itself, since its block is run.
func (m *marks) add(html excerpt, next ast.Node) (err error) {
	match := markPattern.FindStringSubmatch(html.text)
	if match == nil {
		return nil
	}
	kind, value := match[1], strings.TrimSpace(match[2])
	switch {
	case value == "":
		return fmt.Errorf("the mark %q needs a colon and its text", kind)
	case next == nil || next.Kind() != ast.KindFencedCodeBlock && next.Kind() != ast.KindHTMLBlock:
		return fmt.Errorf("the mark %q is not above a block", kind)
	}
	switch kind {
	case "not run":
		m.notRun = true
	case "afresh":
		m.afresh = true
	case "stays up":
		m.staysUp = value
	case "file":
		m.file = value
	case "needs":
		m.needs = value
	case "first":
		m.first = excerpt{html.line, match[2]}
	case "exits":
		m.exits, err = strconv.Atoi(value)
	}
	return err
}

func plainText(node ast.Node, source []byte) string {
	if t, ok := node.(*ast.Text); ok {
		return string(t.Value(source))
	}
	var all strings.Builder
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		all.WriteString(plainText(child, source))
	}
	return all.String()
}

var notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)

// addAnchor names a heading as GitHub does.
func (p *page) addAnchor(heading string) {
	base := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
	anchor := base
	for n := 1; slices.Contains(p.anchors, anchor); n++ {
		anchor = fmt.Sprint(base, "-", n)
	}
	p.anchors = append(p.anchors, anchor)
}
