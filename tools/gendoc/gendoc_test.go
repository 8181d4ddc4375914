package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/tests/need"
)

func TestTheReferenceIsUpToDate(t *testing.T) {
	committed, err := os.ReadFile("../../docs/reference.md")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(strings.Split(string(committed), "\n"), strings.Split(reference(programs()), "\n")); diff != "" {
		t.Errorf("docs/reference.md differs from the help; run: go generate ./tools/gendoc\n%s", diff)
	}
}

func TestEveryCommandHasAManPage(t *testing.T) {
	dir := t.TempDir()
	if err := writeShare(dir); err != nil {
		t.Fatal(err)
	}
	for _, cmd := range descendants(programs()) {
		page, err := os.ReadFile(filepath.Join(dir, "man", "man1", dashed(cmd)+".1"))
		if !strings.Contains(string(page), ".SH NAME\n"+roff(dashed(cmd))+" ") {
			t.Errorf("%s has no page of its own: %v", dashed(cmd), err)
		}
	}
}

func TestManShowsTheHelpAsWritten(t *testing.T) {
	if runtime.GOOS != "linux" {
		need.Lacks(t, "man-db")
	}
	man := need.Tool(t, "man")
	cmd := &cobra.Command{
		Use: "tool [FILE]", Short: "Do a thing", Run: func(*cobra.Command, []string) {},
		Long:    ".profile is read first.\n\nExit codes:\n  0    success\n  125  failure",
		Example: "  tool --name 'a\\n' <(echo `x`) ~/^_*_",
	}
	cmd.Flags().StringP("name", "n", "x", "the `word` to use")
	render := exec.CommandContext(t.Context(), man, "--warnings", "-l", "-")
	render.Stdin = strings.NewReader(manPage(cmd, programs()))
	render.Env = append(os.Environ(), "LC_ALL=C.UTF-8", "MANWIDTH=80")
	out, err := render.CombinedOutput()
	if err != nil || !bytes.HasPrefix(out, []byte("TOOL(1)")) {
		t.Fatalf("man: %v\n%s", err, out)
	}
	for _, want := range []string{
		"tool [FILE]", ".profile is read first.", "  0    success\n", "  125  failure\n", cmd.Example,
		"-n, --name word\n", "the word to use (default x)", "billet(1), scheduler(1), runtime-agent(1)",
	} {
		if !bytes.Contains(out, []byte(want)) {
			t.Errorf("%q is missing from:\n%s", want, out)
		}
	}
}
