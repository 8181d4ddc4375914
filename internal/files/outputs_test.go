package files_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/files/filestest"
)

func TestOutputs(t *testing.T) {
	outside := layout{"secret": "secret"}.write(t)
	dir := t.TempDir()
	layout{
		"report.xml": "r", "a[1].txt": "literal", "a1.txt": "matched", ".gitignore": "*", "out/x": "x", "out/hollow/": "", "out/link": "-> x",
		"logs/1.txt": "1", "logs/\xff/2.txt": "2", "logs/3.log": "3", "run1/r.xml": "run",
		"latest.log": "-> logs/3.log", "current": "-> run1", "absolute": "-> " + dir + "/run1/r.xml",
		"dangling": "-> gone", "loop": "-> loop", "escape": "-> " + outside, "up": "-> ../" + outside[strings.LastIndex(outside, "/")+1:] + "/secret",
	}.writeTo(t, dir)
	check(t, syscall.Mkfifo(dir+"/fifo", 0o644))
	check(t, syscall.Mkfifo(dir+"/out/fifo", 0o644))
	for _, test := range []struct {
		patterns string
		want     layout
		missing  string
	}{
		{"report.xml ./out/", layout{"report.xml": "r", "out/x": "x", "out/hollow/": "", "out/link": "-> x"}, ""},
		{"logs/**/*.txt", layout{"logs/1.txt": "1", "logs/\xff/2.txt": "2"}, ""},
		{"*/r.xml *.none none/*", layout{"run1/r.xml": "run"}, ""},
		{"{run1,none}", layout{"run1/r.xml": "run"}, ""},
		{"a[1].txt", layout{"a[1].txt": "literal"}, ""},
		{`a\[1\].txt a[0-9].txt`, layout{"a[1].txt": "literal", "a1.txt": "matched"}, ""},
		{"*.log", layout{"latest.log": "-> logs/3.log"}, ""},
		{"*.log latest.log absolute", layout{"latest.log": "3", "absolute": "run"}, ""},
		{"current", layout{"current/r.xml": "run"}, ""},
		{"cur* current/*.xml", layout{"current/r.xml": "run"}, ""},
		{"escape/* esc*", layout{"escape": "-> " + outside}, ""},
		{"none report.xml", layout{"report.xml": "r"}, `"none" does not exist`},
		{"report.xml/x", layout{}, "does not exist"},
		{"dangling", layout{}, "is a link to something that does not exist"},
		{"loop", layout{}, "is a link to something that does not exist"},
		{"escape/secret", layout{}, "leads out of the working directory"},
		{"up", layout{}, "leads out of the working directory"},
		{"fifo", layout{}, "is neither a file nor a directory"},
		{"fifo/*", layout{}, ""},
	} {
		t.Run(test.patterns, func(t *testing.T) {
			patterns := strings.Fields(test.patterns)
			source, missing, err := files.ScanOutputs(t.Context(), openRoot(t, dir), patterns)
			check(t, err)
			if got := fmt.Sprint(missing); !strings.Contains(got, test.missing) || len(missing) != min(len(test.missing), 1) {
				t.Errorf("missing: %s, want %q", got, test.missing)
			}
			wantLayout(t, copied(t, source), test.want)
			check(t, source.CheckOutputs(patterns))
		})
	}
}

func TestAnOutputThatBecomesAFIFOOrALinkIsNotRead(t *testing.T) {
	outside := layout{"file": "public"}.write(t)
	replaced := func(victim string, create func(name string) error) *files.Source {
		dir := layout{"out/sub/file": "public"}.write(t)
		source, _, err := files.ScanOutputs(t.Context(), openRoot(t, dir), []string{"out"})
		check(t, err)
		check(t, os.RemoveAll(dir+"/"+victim))
		check(t, create(dir+"/"+victim))
		return source
	}
	fifo := func(name string) error { return syscall.Mkfifo(name, 0o644) }
	wantLayout(t, copied(t, replaced("out/sub/file", fifo)), layout{"out/sub/": ""})
	for _, source := range []*files.Source{
		replaced("out/sub", fifo),
		replaced("out/sub", func(name string) error { return os.Symlink(outside, name) }),
		replaced("out/sub/file", func(name string) error { return os.Symlink(outside+"/file", name) }),
	} {
		wantError(t, source.Send(t.Context(), new(filestest.Store), nil), "read out/sub/file: ")
	}
}

func TestATreeWithMoreThanTheOutputsIsRefused(t *testing.T) {
	for stray, l := range map[string]layout{
		".bashrc":   {"report.xml": "", ".bashrc": ""},
		"hooks/x":   {"hooks/x": ""},
		"logs/a.sh": {"logs/a.txt": "", "logs/a.sh": ""},
		"logs":      {"logs": "-> /etc"},
		"hollow":    {"hollow/": ""},
	} {
		wantError(t, scan(t, l.write(t)).CheckOutputs([]string{"report.xml", "logs/*.txt"}), fmt.Sprintf("%q", stray))
	}
}
