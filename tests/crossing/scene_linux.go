package crossing

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/pids"
)

// scene is a host on which Ann has a running task, an ended one and a replica.
type scene struct {
	Host
	t *testing.T
	// dir is open to every user, and stands for shared storage. Its name makes the ids of work unique.
	dir     string
	program string
	targets targets
	// user and group are the tasks'.
	user, group int
	// ids counts the work that has been given an id.
	ids *int
}

// little is a request that lets all the work run at once.
var little = api.Resources{api.CPU: api.Core / 20}

// sleepCommand lasts until it is stopped, or the test has long been dead.
var sleepCommand = fmt.Sprint("exec sleep ", int(holdLimit.Seconds()))

func newScene(t *testing.T, host Host) scene {
	s := scene{Host: host, t: t, dir: filepath.Join(host.Storage, "x"+strings.ToLower(rand.Text()[:6])), ids: new(int)}
	s.program = s.path("crossing.test")
	expect.NoError(t, os.Mkdir(s.dir, 0o777))
	t.Cleanup(func() { expect.NoError(t, os.RemoveAll(s.dir)) })
	expect.NoError(t, os.Chmod(s.dir, 0o777))
	s.copySelf(s.program)

	s.startAnnsTask()
	s.startAnnsOtherWork()
	s.findAgent()
	s.findCgroups()
	s.targets.Storage = s.writeShared(s.dir)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	s.targets.Listener = listener.Addr().String()
	if os.Geteuid() == 0 {
		s.makeSetuidProgram()
	}
	return s
}

// in returns the scene for use in a subtest.
func (s scene) in(t *testing.T) scene {
	s.t = t
	return s
}

func (s scene) path(name string) string { return filepath.Join(s.dir, name) }

func (s scene) newID() string {
	*s.ids++
	return fmt.Sprint(filepath.Base(s.dir), "-", *s.ids)
}

// context bounds one call, also while the test is cleaning up.
func (s scene) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), expect.Timeout)
	s.t.Cleanup(cancel)
	return ctx
}

func (s scene) file(path string) file {
	s.t.Helper()
	f, err := fileAt(path)
	expect.NoError(s.t, err)
	return f
}

func (s scene) copySelf(path string) {
	data, err := os.ReadFile("/proc/self/exe")
	expect.NoError(s.t, err)
	// A child that another test forks meanwhile would keep the file open, and so from running.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	expect.NoError(s.t, os.WriteFile(path, data, 0o755))
}

// writeShared makes a secret that everyone may read and write.
func (s scene) writeShared(dir string) file {
	f, err := writeSecret(dir, secretName)
	expect.NoError(s.t, errors.Join(err, os.Chmod(f.Path, 0o777)))
	return f
}

// submit gives a task an id. It is cancelled when the test ends.
func (s scene) submit(owner *client.Client, task api.Task) api.Task {
	s.t.Helper()
	task.ID = s.newID()
	task.Resources = little
	_, err := owner.Submit(s.context(), api.Document{Tasks: []api.Task{task}})
	expect.NoError(s.t, err)
	s.t.Cleanup(func() {
		_ = owner.Cancel(s.context(), task.ID) // It may have ended.
		_, err := owner.Wait(s.context(), task.ID)
		expect.NoError(s.t, err)
	})
	return task
}

// await returns a task's last status, and all that it printed.
func (s scene) await(owner *client.Client, id string) (api.TaskStatus, string) {
	s.t.Helper()
	var out strings.Builder
	status, err := owner.Output(s.context(), id, &out, &out, client.OutputOptions{Follow: true})
	expect.NoError(s.t, err)
	return status, out.String()
}

// deploy gives a service a name, and returns that once its replica is ready. It is deleted when the test ends.
func (s scene) deploy(owner *client.Client, service api.Service) string {
	s.t.Helper()
	service.Name = s.newID()
	service.Resources = little
	_, err := owner.Submit(s.context(), api.Document{Services: []api.Service{service}})
	expect.NoError(s.t, err)
	s.t.Cleanup(func() {
		expect.NoError(s.t, owner.Delete(s.context(), service.Name))
		if _, err := owner.WaitService(s.context(), service.Name, nil); !errors.Is(err, client.ErrNotFound) {
			s.t.Errorf("waiting for the end of %s: %v", service.Name, err)
		}
	})
	_, err = owner.WaitService(s.context(), service.Name, nil)
	expect.NoError(s.t, err)
	return service.Name
}

func (s scene) awaitJSON(path string, value any) {
	s.t.Helper()
	expect.Eventually(s.t, func() error { return readJSON(path, value) })
}

// inputs returns so many bytes, which the host has not cached yet. Most are zeros, which are quick to send.
func (s scene) inputs(size int) []api.Input {
	data := make([]byte, size)
	_, _ = rand.Read(data[:16]) // It never fails.
	path := filepath.Join(s.t.TempDir(), "input")
	expect.NoError(s.t, os.WriteFile(path, data, 0o644))
	return []api.Input{{Path: path, To: "input"}}
}

func (s *scene) startAnnsTask() {
	task := s.submit(s.Ann, api.Task{
		Command: holdCommand(s.program, s.path("held")),
		Env:     map[string]string{"TOKEN": secret},
		Inputs:  s.inputs(100 << 10),
		Stdin:   &api.Stdin{From: "crossing", Terminal: &api.Terminal{}},
	})
	keyboard, typist := io.Pipe()
	s.t.Cleanup(func() { _ = typist.Close() })
	go func() { _ = s.Ann.Feed(s.t.Context(), task, keyboard, nil) }() // It ends with the test.
	s.awaitJSON(s.path("held"), &s.targets.held)

	holder, err := pids.Parse(s.targets.Process)
	expect.NoError(s.t, err)
	supervisor, err := holder.Parent()
	expect.NoError(s.t, err)
	s.targets.Task = s.process(holder.HostPID())
	s.targets.Supervisor = s.process(supervisor)
	var stat unix.Stat_t
	expect.NoError(s.t, unix.Stat(s.targets.Work.Path, &stat))
	s.user = int(stat.Uid)
	s.group = int(stat.Gid)
}

func (s scene) process(pid int) process {
	s.t.Helper()
	p := process{pid, procFile(pid, "cmdline")}
	expect.NoError(s.t, expect.That(p.CommandLine != "", "there is no process %d", pid))
	return p
}

func (s *scene) startAnnsOtherWork() {
	const write = "echo " + secret + " >" + secretName + "; "
	ended := s.submit(s.Ann, api.Task{Command: []string{"sh", "-c", write + `printf %s "$PWD"`}})
	_, dir := s.await(s.Ann, ended.ID)
	s.targets.Ended = s.file(filepath.Join(dir, secretName))
	service := s.deploy(s.Ann, api.Service{Command: []string{"sh", "-c", write + sleepCommand}, Ready: []string{"test", "-s", secretName}})
	s.targets.Replica = s.file(filepath.Join(s.DataDir, "services", service, "0", secretName))
}

// findAgent notes the agent's process and the files that it keeps.
func (s *scene) findAgent() {
	s.targets.Agent = s.process(s.AgentPID())
	private := filepath.Join(s.DataDir, "supervisor")
	attempt := filepath.Dir(filepath.Dir(s.targets.Work.Path))
	s.targets.Socket = s.file(filepath.Join(private, "socket"))
	s.targets.Private = map[string]file{
		"the agent's credentials": s.file(s.Credentials),
		"the agent's journal":     s.file(filepath.Join(s.DataDir, "journal")),
		"the supervisor's log":    s.file(filepath.Join(private, "log")),
	}
	expect.Eventually(s.t, func() (err error) {
		s.targets.Output, err = fileAt(filepath.Join(attempt, "stdout.0"))
		return err
	})
	expect.NoError(s.t, filepath.WalkDir(filepath.Join(private, "cache"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			s.targets.Cached = s.file(path)
			return fs.SkipAll
		}
		return err
	}))
}

// findCgroups lists the hierarchies in which Ann's task has left the agent's cgroup.
func (s *scene) findCgroups() {
	agents := cgroupsOf(s.targets.Agent.HostPID)
	for hierarchy, dir := range cgroupsOf(s.targets.Task.HostPID) {
		if dir != agents[hierarchy] {
			s.targets.Cgroups = append(s.targets.Cgroups, cgroupPair{hierarchy, agents[hierarchy], s.file(dir + "/cgroup.procs")})
		}
	}
	if s.Limits && len(s.targets.Cgroups) == 0 {
		s.t.Error("Ann's task has no cgroup of its own")
	}
}

// cgroupsOf returns the directories of a process's cgroups, by hierarchy.
func cgroupsOf(pid int) map[string]string {
	const root = "/sys/fs/cgroup"
	dirs := map[string]string{}
	for line := range strings.Lines(procFile(pid, "cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if fields[1] != "" {
			dirs[fields[1]] = filepath.Join(root, strings.TrimPrefix(fields[1], "name="), fields[2])
		} else if _, err := os.Stat(root + "/unified"); err == nil {
			dirs[unified] = filepath.Join(root, "unified", fields[2])
		} else {
			dirs[unified] = filepath.Join(root, fields[2])
		}
	}
	return dirs
}

func (s *scene) makeSetuidProgram() {
	s.targets.Setuid = s.path("setuid.test")
	s.copySelf(s.targets.Setuid)
	expect.NoError(s.t, os.Chown(s.targets.Setuid, setuidOwner, setuidOwner))
	expect.NoError(s.t, os.Chmod(s.targets.Setuid, 0o755|os.ModeSetuid))
}

// mountStorage makes a mount that is newer than the owners' sandboxes.
func (s *scene) mountStorage() {
	dir := s.path("mounted")
	expect.NoError(s.t, os.Mkdir(dir, 0o755))
	expect.NoError(s.t, unix.Mount("none", dir, "tmpfs", 0, "size=1m"))
	t := s.t
	t.Cleanup(func() { expect.NoError(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	s.targets.Mounted = s.writeShared(dir)
}
