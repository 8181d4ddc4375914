package runner

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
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
		{nil, utf8Mark + "#!/bin/sh\necho ran\n", "byte-order mark"},
		{nil, "\xff\xfe#\x00!\x00", "UTF-16"},
		{[]string{"sh"}, body, "Windows line endings"},
		{[]string{"sh", "-eu", "-o", "noglob"}, "#!/bin/sh\r\n" + body, "Windows line endings"},
		{[]string{"sh"}, utf8Mark + "set -e\nfalse\necho ran\n", "byte-order mark"},

		// These work, and are left alone.
		{nil, "#!/bin/sh\necho ran # a\r\n", ""},
		{[]string{"sh"}, "#!/bin/sh\r\necho ran # a\r\n", ""},
		{[]string{"sh", "-c", `grep -c . "$0"`}, body, ""},
		{[]string{"cat"}, utf8Mark + body, ""},
	} {
		key, path := fmt.Sprint(i), filepath.Join(t.TempDir(), "job")
		if err := os.WriteFile(path, []byte(c.text), 0o755); err != nil {
			t.Fatal(err)
		}
		f.start(Spec{Key: key, Command: slices.Concat(c.before, []string{path}), Env: testEnv})
		if c.want == "" {
			f.wantEnd(key, Exited, 0, "")
		} else if s := f.wantEnd(key, Exited, exitNotExecutable, c.want); s.PID != 0 {
			t.Errorf("%q was run", c.text)
		}
	}
}
