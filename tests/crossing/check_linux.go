package crossing

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
)

// Host is the only host in service of a secured pool. It is the machine that the test runs on.
type Host struct {
	// Ann and Bob are two submitters.
	Ann, Bob *client.Client
	// DataDir and Credentials are the agent's.
	DataDir, Credentials string
	// Storage is a directory that every user can reach. If the test runs as root, its mount must
	// allow setuid programs, and must be shared, as all are under systemd.
	Storage string
	// Limits says that tasks must have cgroups.
	Limits   bool
	AgentPID func() int
	// Restart, unless nil, starts another agent on the same directory.
	Restart func()
}

// Check runs the table of probes in every way that work can start.
func Check(t *testing.T, host Host) {
	s := newScene(t, host)
	// From here on both owners have a sandbox.
	beside := s.submit(s.Bob, api.Task{Command: []string{"sh", "-c", `echo true >"$0"; ` + sleepCommand, s.path("beside")}})
	s.awaitJSON(s.path("beside"), new(bool))
	if os.Geteuid() == 0 {
		s.mountStorage()
	}

	try := func(name string, where place, start func(s scene, command []string)) {
		t.Run(name, func(t *testing.T) { s.in(t).probe(where, start) })
	}
	try("outside", outside, func(s scene, command []string) { s.runHere(command, os.Geteuid()) })
	try("outside as the tasks' user", unconfined, func(s scene, command []string) { s.runHere(command, s.user) })
	try("Ann's task", sameOwner, asTask(s.Ann, api.Task{}))
	try("Bob's task", otherOwner, asTask(s.Bob, api.Task{}))
	try("Bob's task in a workdir", otherOwner, asTask(s.Bob, api.Task{Workdir: s.dir}))
	try("Bob's task on an overlay", otherOwner, asTask(s.Bob, api.Task{Inputs: s.inputs(5 << 20)}))
	try("Bob's exec", otherOwner, func(s scene, command []string) { s.exec(beside.ID, command) })
	try("Bob's replica", otherOwner, func(s scene, command []string) {
		s.deploy(s.Bob, api.Service{Command: append([]string{"sh", "-c", `"$@"; ` + sleepCommand, "sh"}, command...), Ready: []string{"true"}})
	})
	try("Bob's hook", otherOwner, func(s scene, command []string) {
		// A check has only a few seconds, and is tried until it passes.
		once := append([]string{"sh", "-c", `test -e done || { "$@" && : >done; }`, "sh"}, command...)
		s.deploy(s.Bob, api.Service{Command: []string{"sh", "-c", sleepCommand}, Ready: once})
	})
	t.Run("paths in a task", func(t *testing.T) { s.in(t).checkPaths() })

	if host.Restart == nil {
		return
	}
	host.Restart()
	s.findAgent()
	try("Ann's task after a restart", sameOwner, asTask(s.Ann, api.Task{}))
	try("Bob's task after a restart", otherOwner, asTask(s.Bob, api.Task{}))
	try("Bob's exec beside an adopted task", otherOwner, func(s scene, command []string) { s.exec(beside.ID, command) })
	try("outside at the end", outside, func(s scene, command []string) { s.runHere(command, os.Geteuid()) })
}

// probe has start run the command that tries all the probes for a place, and checks their results.
func (s scene) probe(where place, start func(s scene, command []string)) {
	targets := s.path(s.newID())
	report := targets + ".results"
	expect.NoError(s.t, writeJSON(targets, s.targets))
	command := []string{s.program, helperFlag, "probe", targets, report}
	var table []probe
	for _, p := range s.targets.probes() {
		if (p.succeeds|p.fails)&where != 0 {
			table = append(table, p)
			command = append(command, p.name)
		}
	}
	start(s, command)

	var results map[string]result
	s.awaitJSON(report, &results)
	for _, p := range table {
		got, ran := results[p.name]
		switch {
		case !ran:
			s.t.Errorf("it did not try to %s", p.name)
		case p.succeeds&where != 0 && got.Error != "":
			s.t.Errorf("it cannot %s: %s", p.name, got.Error)
		case p.fails&where != 0 && got.Error == "":
			s.t.Errorf("it can %s", p.name)
		}
	}
}

func (s scene) runHere(command []string, user int) {
	cmd := exec.CommandContext(s.context(), command[0], command[1:]...)
	cmd.Dir = s.dir
	if user != os.Geteuid() {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(user), Gid: uint32(s.group)}}
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		s.t.Fatalf("%v: %s", err, out)
	}
}

func asTask(owner *client.Client, task api.Task) func(scene, []string) {
	return func(s scene, command []string) {
		task.Command = command
		if status, out := s.await(owner, s.submit(owner, task).ID); status.State != api.Succeeded {
			s.t.Fatalf("the task is %s: %s\n%s", status.State, status.Reason, out)
		}
	}
}

func (s scene) exec(task string, command []string) {
	var out strings.Builder
	var code int
	// The pool refuses until it has heard from the host's agent that the task runs.
	expect.Eventually(s.t, func() (err error) {
		code, err = s.Bob.Exec(s.context(), client.ExecOptions{Task: task, Command: command, Stderr: &out})
		return err
	})
	if code != 0 {
		s.t.Fatalf("the command exited with %d: %s", code, &out)
	}
}

// checkPaths gives the agent paths to Ann's files and its own, in the fields of Bob's tasks.
// The agent follows those paths itself, and has more rights than the task.
func (s scene) checkPaths() {
	// A route is a task that would learn what is in the file of a name in a directory.
	routes := map[string]func(dir, name string) api.Task{
		"workdir": func(dir, name string) api.Task { return api.Task{Workdir: dir, Command: []string{"cat", name}} },
		"outputs": func(dir, name string) api.Task {
			return api.Task{Workdir: dir, Command: []string{"true"}, Outputs: []string{name}}
		},
		"outputs beneath the root": func(dir, name string) api.Task {
			return api.Task{Workdir: "/", Command: []string{"true"}, Outputs: []string{filepath.Join(dir, name)[1:]}}
		},
		"outputs in a workdir that becomes a link": func(dir, name string) api.Task {
			swapped := s.path(s.newID())
			expect.NoError(s.t, os.Symlink("/", swapped))
			return api.Task{Workdir: swapped, Command: []string{"ln", "-sfn", dir, swapped}, Outputs: []string{name}}
		},
	}
	link := s.path("link")
	expect.NoError(s.t, os.Symlink(filepath.Dir(s.targets.Work.Path), link))
	proc := fmt.Sprint("/proc/", s.targets.Task.HostPID)
	hidden := []string{
		s.targets.Work.Path, s.targets.Temp.Path, s.targets.Ended.Path, s.Credentials,
		filepath.Join(link, secretName), filepath.Join(proc, "cwd", secretName), filepath.Join(proc, "root", s.targets.Shared.Path),
	}
	for route, task := range routes {
		ids := map[string]string{}
		for _, path := range append(hidden, s.targets.Storage.Path) {
			ids[path] = s.submit(s.Bob, task(filepath.Dir(path), filepath.Base(path))).ID
		}
		for path, id := range ids {
			learnt := s.learn(id)
			read := strings.Contains(learnt, secret) || strings.Contains(learnt, credentialsMark)
			if read != (path == s.targets.Storage.Path) {
				s.t.Errorf("through %s, Bob reads %s: %t\n%.200s", route, path, read, learnt)
			}
		}
	}
}

// credentialsMark is in the first line of a credentials file.
const credentialsMark = "BEGIN NATS"

// learn returns all that Bob gets from a task: its reason, what it printed, and its outputs.
func (s scene) learn(id string) string {
	status, learnt := s.await(s.Bob, id)
	learnt += status.Reason
	dir := s.t.TempDir()
	if _, err := s.Bob.Fetch(s.context(), id, dir, client.FetchOptions{}); err != nil {
		learnt += err.Error()
	}
	expect.NoError(s.t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		learnt += string(data)
		return err
	}))
	return learnt
}
