package command

import (
	"os"
	"path/filepath"
	"testing"
)

func TestRoleOfASubshell(t *testing.T) {
	const loop = "while true; do date; sleep 1; done & "
	for _, c := range []struct {
		script, sleep string
		want          Role
	}{
		{loop, "", Sidecar},
		{loop + "sleep 1; python train.py & wait $!", "", Sidecar},
		{"while :; do work; sleep $N; done > log 2>&1 &", "5", Sidecar},
		{"(cd /; while sleep 5; do work; done; exit 0) &", "5", Sidecar},
		{"cd / && until false; do work; done &", "", Sidecar},
		{"while [ 1 ]; do work; done | cat &", "", Sidecar},
		{"for ((;;)); do work; done &", "", Sidecar},
		{"while kill -0 $$ 2>/dev/null; do work; sleep 60; done &", "60", Sidecar},
		{`while :; do work; sleep 60; kill -0 "$$" || exit; done &`, "60", Sidecar},
		{"while ps -p $$ >/dev/null; do work; sleep 60; done &", "60", Sidecar},
		{`while [ -d "/proc/$$" ]; do work; sleep 60; done &`, "60", Sidecar},
		{"note() { work || return; }; while :; do note; sleep 5; done &", "5", Sidecar},
		{"(sleep 600; [ -d /proc/$p ] && kill $p) &", "600", Sidecar},
		{"report() { echo header; while :; do work; done; }; report > log &", "", Sidecar},
		{"sleep 600 && kill $$ &", "600", Sidecar},
		{"while true; do nvidia-smi | tail -1; sleep 1; done &", "", Monitor},
		{"while true; do nvidia-smi; work; done &", "", Sidecar},

		{"for i in $(seq 100); do sleep 1; done &", "1", Work},
		{"while read x; do sleep 1; done &", "1", Work},
		{"until true; do sleep 1; done &", "1", Work},
		{"while ! kill -0 1; do sleep 1; done &", "1", Work},
		{"while [ -e lock ]; do sleep 1; done &", "1", Work},
		{"while true; do upload && break; sleep 1; done &", "1", Work},
		{"try() { upload && exit; }; while true; do try; sleep 1; done &", "1", Work},
		{"(while kill -0 $$; do sleep 1; done; upload) &", "1", Work},
		{"(while :; do kill -0 $$ || break; sleep 1; done; upload) &", "1", Work},
		{"while :; do kill -0 $$ || { upload; exit; }; sleep 1; done &", "1", Work},
		{"while [ -d /spool/$$ ]; do sleep 1; done &", "1", Work},
		{"try() { while :; do upload && return; sleep 1; done; }; try &", "1", Work},
		{"again() { sleep 1; again; }; again &", "1", Work},
		{"while true; do sleep 1; done", "1", Work},
		{loop + "fi", "1", Work},

		// With several jobs, the sleep must rule out all the work.
		{loop + "(sleep 2; upload) &", "1", Sidecar},
		{loop + "(sleep 2; upload) &", "2", Work},
		{loop + "(sleep 2; upload) &", "", Work},
		{loop + "(sleep 1; upload) &", "1", Work},
		{loop + "(sleep $N; upload) &", "1", Work},
		{loop + `upload "$(work)" &`, "", Work},
		{loop + "exec > >(work; upload)", "", Work},
		{loop + "late() { sleep 1; upload; }; $JOB &", "1", Work},
		{loop + ". venv/bin/activate; sh train &", "1", Sidecar},
		{loop + ". ./functions; no_such_program &", "1", Work},
	} {
		p := Process{Args: []string{"bash", "-c", c.script}, Env: []string{"PATH=/bin"}, Forked: true, Sleep: c.sleep}
		if got := p.Role(); got != c.want {
			t.Errorf("%s, in sleep %q: role %d, want %d", c.script, c.sleep, got, c.want)
		}
	}
}

func TestRoleOfAProgram(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"monitor.sh": "#!/bin/sh\ncd /\nwhile :; do\n  work\n  sleep 1\ndone\n",
		"monitor.py": "def main():\n    setup()\n\n    while True:\n        time.sleep(1)\n\nif __name__ == '__main__':\n    main()\n",
		"thread.py":  "def report():\n    while True:\n        time.sleep(1)\n\nstart(report)\nupload()\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for want, commands := range map[Role][][]string{
		Sidecar: {
			{"/bin/sh", "./monitor.sh"},
			{"python3", "-u", "monitor.py"},
			{"python3.12", "-c", "import time\nwhile True: print(1); time.sleep(1)"},
			{"python", "-c", "try:\n  while 1:\n    sleep(1)\nexcept KeyboardInterrupt:\n  exit()"},
			{"python3", "-c", "def watch():\n  while True:\n    sleep(1)\nif __name__ == '__main__':\n  watch()\n"},
			{"python3", "-c", "while True:\n  try:\n    report()\n  except OSError:\n    pass\n  else:\n    count()\n  sleep(1)"},
			{"python3", "-c", "def stop(*_):\n  exit()\nsignal(SIGTERM, stop)\nwhile True:\n  sleep(1)"},
			{"perl", "-e", "$| = 1; while (1) { print 1; sleep 1 }"},
			{"tail", "-n0", "-F", "log"},
		},
		Work: {
			{""},
			{"sh", "missing.sh"},
			{"sh", "-c", "work; while :; do sleep 1; done &"},
			{"python3", "thread.py"},
			{"python3", "-m", "tool", "monitor.py"},
			{"python3", "-c", "while True:\n  if upload(): break\n  sleep(1)"},
			{"python3", "-c", "try:\n  while True:\n    next(rows); sleep(1)\nexcept StopIteration:\n  save()"},
			{"python3", "-c", "def main():\n  def beat():\n    while True:\n      sleep(1)\n  start(beat)\n  upload()\nmain()"},
			{"python3", "-c", "if __name__ == '__main__':\n  if watch:\n    while True:\n      sleep(1)\n  upload()"},
			{"python3", "-c", "def poll():\n  if upload():\n    exit()\nwhile True:\n  poll()\n  sleep(1)"},
			{"python3", "-c", "def poll():\n  if upload():\n    exit()\nif __name__ == '__main__':\n  while True:\n    sleep(1)\n    poll()"},
			{"perl", "-e", "while (1) { last if upload(); sleep 1 }"},
			{"perl", "-e", "sleep 600"},
			{"tail", "-n", "5"},
		},
	} {
		for _, args := range commands {
			if got := (Process{Args: args, Dirs: []string{"/", dir}}).Role(); got != want {
				t.Errorf("%q: role %d, want %d", args, got, want)
			}
		}
	}
}

func FuzzRole(f *testing.F) {
	f.Add("f() { while :; do f; done; }; coproc f; A=1 & > log & $f | f &")
	f.Fuzz(func(t *testing.T, text string) {
		for _, forked := range []bool{false, true} {
			if role := (Process{Args: []string{"sh", "-c", text}, Forked: forked}).Role(); role < Work || role > Monitor {
				t.Errorf("role %d", role)
			}
		}
	})
}
