package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestScriptsSavedOnWindows(t *testing.T) {
	const body = "touch made\r\necho ran\r\n"
	f := open(t, t.TempDir())
	for i, c := range []struct {
		// before is the command up to the script's name.
		before     []string
		text, want string
	}{
		{nil, "#!/bin/sh\r\n" + body, "Windows line endings"},
		{nil, "#!/bin/sh -e\r\n" + body, "Windows line endings"},
		{nil, "#!/usr/bin/env sh\r\n" + body, "Windows line endings"},
		{nil, "#!/usr/bin/env python3\r\nprint(1)\r\n", "Windows line endings"},
		{nil, "\xef\xbb\xbf#!/bin/sh\necho ran\n", "byte-order mark"},
		{nil, "\xff\xfe#\x00!\x00", "UTF-16"},
		{[]string{"sh"}, body, "Windows line endings"},
		{[]string{"sh", "-eu", "-o", "noglob"}, "#!/bin/sh\r\n" + body, "Windows line endings"},
		{[]string{"sh"}, "\xef\xbb\xbfset -e\nfalse\necho ran\n", "byte-order mark"},
		{[]string{"env", "A=1", "sh"}, body, "Windows line endings"},
		{[]string{"env", "-u", "A", "nice", "-n", "5", "sh", "-e"}, body, "Windows line endings"},
		{[]string{"nohup"}, "#!/bin/sh\n" + body, "Windows line endings"},
		{nil, "#!/bin/sh\n# It's mixed.\necho $# > out\r\n", "Windows line endings"},
		{[]string{"sh"}, "cat <<-'END'\nit's\n\tEND\n" + strings.Repeat("true\n", 1000) + body, "Windows line endings"},
		{[]string{"sh"}, "echo $((1<<4))\n" + body, "Windows line endings"},

		// These work, and are left alone.
		{nil, "#!/bin/sh\necho ran # a\r\n", ""},
		{[]string{"sh"}, "#!/bin/sh\r\necho ran # a\r\n", ""},
		{[]string{"sh", "-c", `grep -c . "$0"`}, body, ""},
		{nil, "#!/bin/sh\ncat <<END\nHELO a\r\n\r\nEND\n", ""},
		{nil, "#!/bin/sh\necho 'HELO a\r\nQUIT\r\n'\n", ""},
		{nil, "#!/bin/sh\ntail -n +4 \"$0\"\nexit 0\n\x89PNG\r\n\x00\r\n", ""},
		{[]string{"env", "grep", "-v", "sh"}, body, ""},
		{nil, "#!/bin/sh\ncat <<1 3<<2\na\r\n1\nb\r\n2\n", ""},
		{nil, "#!/bin/sh\nx=\"$(echo \"it's\")\"\nprintf 'a\r\n'\n", ""},
		{[]string{"cat"}, "\xef\xbb\xbf" + body, ""},
	} {
		key, path := fmt.Sprint(i), filepath.Join(t.TempDir(), "job")
		if err := os.WriteFile(path, []byte(c.text), 0o755); err != nil {
			t.Fatal(err)
		}
		f.start(argv(key, slices.Concat(c.before, []string{path}), testEnv))
		if c.want == "" {
			f.wantEnd(key, Exited, 0, "")
		} else if s := f.wantEnd(key, Exited, exitNotExecutable, c.want); s.PID != 0 {
			t.Errorf("%q was run", c.text)
		}
	}
}

func TestScriptsSavedOnWindowsBehindACommandLine(t *testing.T) {
	const body = "#!/bin/sh\r\necho ran > out\r\n"
	f, dir := open(t, t.TempDir()), t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "job"), []byte(body), 0o755))
	for i, command := range [][]string{
		{"sh", "-c", body},
		{"sh", "-c", "echo ran > out\r"},
		{"sh", "-ec", dir + "/job > log"},
		{"sh", "-c", "set -e; cd " + dir + " && exec sh job"},
		{"sh", "-c", "A=1 B=$HOME " + dir + "/job"},
		{"sh", "-c", `echo "a; $HOME"; export A=1; mkdir -p out && cd ` + dir + " || exit 1\nchmod +x job; env A=1 sh job"},
		{"env", "-C", dir, "sh", "job"},
	} {
		f.start(argv(fmt.Sprint(i), command, testEnv))
		f.wantEnd(fmt.Sprint(i), Exited, exitNotExecutable, "Windows line endings")
	}
	f.start(script("read", "nice ${READER:-cat} "+dir+"/job"))
	f.wantEnd("read", Exited, 0, "")
	for i, text := range []string{
		`echo "a; sh job"`, "echo a # ; sh job", "true || sh job", "echo true > other; sh other", "cd $HOME; true job", "exit 0; sh job",
	} {
		f.start(script(fmt.Sprint("good", i), "cd "+dir+"; "+text))
		f.wantEnd(fmt.Sprint("good", i), Exited, 0, "")
	}
	f.start(script("converted", "cd "+dir+` && tr -d '\r' < job > lf && mv lf job && sh job`))
	f.wantEnd("converted", Exited, 0, "")
}

func TestScriptsSavedOnWindowsLaterInACommandLine(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	// run gives a text a directory with a broken script, which sh runs without failing.
	run := func(key, text string) {
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, "job"), []byte("echo ran > out\r\n"), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, "direct"), []byte("#!/bin/sh\necho ran > out\r\n"), 0o755))
		f.start(script(key, "cd "+dir+"; "+text))
	}
	run("early", "uname; sh job")
	if s := f.wantEnd("early", Exited, exitNotExecutable, "Windows line endings"); s.PID != 0 {
		t.Error("it was run")
	}
	run("failed", "touch a; sh job; exit 3")
	f.wantEnd("failed", Exited, 3, "Windows line endings")

	for i, text := range []string{
		`touch a; sh "job"; echo done`,
		"touch a && ./direct | cat",
		"touch a && sh job || exit 1; echo done",
		"touch a; (cd /); env A=1 sh -e job > log & wait",
		"PATH=/bin:$PATH; for i in 1 2; do sh job $i; done",
		"if [ ! -e job ]; then exit 1; fi; . ./job",
		"touch a; sh -c 'touch b; exec sh job'",
		"mkdir new; cp job new/fetched; cd new; sh fetched",
	} {
		run(fmt.Sprint("bad", i), text)
		f.wantEnd(fmt.Sprint("bad", i), Exited, exitNotExecutable, "Windows line endings")
	}
	for i, text := range []string{
		`for f in *; do tr -d '\r' < $f > lf; cat lf > $f; done; sh job; ./direct`,
		`echo $(echo true > job); sh job`,
		"touch a; cat job; sh -n job",
		"[ -e absent ] && sh job; true",
		"if [ -e absent ]; then sh job; fi",
		"[ -e absent ] || exit 0; sh job",
		"unused() { sh job; }; true",
		`mkdir new; echo true > new/job; D=new; cd $D; sh job`,
		"touch a; exec true; sh job",
	} {
		run(fmt.Sprint("good", i), text)
		f.wantEnd(fmt.Sprint("good", i), Exited, 0, "")
	}
}

func TestScriptThatIsSavedAgainWhileItsTaskRunsDoesNotFailIt(t *testing.T) {
	t.Parallel()
	f, path := open(t, t.TempDir()), filepath.Join(t.TempDir(), "job")
	must(t, os.WriteFile(path, []byte("echo $$ > ran\n"), 0o600))
	f.start(script("a", "touch a; sh "+path+"; echo $$ > after; "+untilReleased))
	pidIn(t, f.dir.Work("a"), "after")
	must(t, os.WriteFile(path, []byte("echo $$ > ran\r\n"), 0o600))
	f.release("a")
	f.wantEnd("a", Exited, 0, "")
}
