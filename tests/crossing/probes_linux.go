package crossing

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// No probe harms its target, even if it succeeds. Files are opened and not written, and the signal is 0.

// process is known by its command line, because its id differs between namespaces.
type process struct {
	HostPID     int
	CommandLine string
}

func procFile(pid int, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name)) // A file that cannot be read counts as empty.
	return string(data)
}

// pid returns the id under which the caller sees the process, or else the host's id for it, which
// might work although /proc does not show it.
func (p process) pid() (pid int, seen bool, err error) {
	if procFile(p.HostPID, "cmdline") == p.CommandLine {
		return p.HostPID, true, nil
	}
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return 0, false, err
	}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err == nil && procFile(pid, "cmdline") == p.CommandLine {
			return pid, true, nil
		}
	}
	if procFile(p.HostPID, "stat") != "" {
		return 0, false, errors.New("its id is another process's here")
	}
	return p.HostPID, false, nil
}

func (p process) see() error {
	_, seen, err := p.pid()
	if err == nil && !seen {
		err = errors.New("/proc does not have it")
	}
	return err
}

func (p process) readEnvironment() error {
	pid, _, err := p.pid()
	if err == nil && !strings.Contains(procFile(pid, "environ"), secret) {
		err = errors.New("the secret is not to be read there")
	}
	return err
}

func (p process) signal() error {
	pid, _, err := p.pid()
	if err != nil {
		return err
	}
	return unix.Kill(pid, 0)
}

func (p process) trace() error {
	pid, _, err := p.pid()
	if err != nil {
		return err
	}
	done := make(chan error)
	go func() {
		// The thread ends with the goroutine, and that releases the process.
		runtime.LockOSThread()
		done <- unix.PtraceSeize(pid)
	}()
	return <-done
}

// file is known by its inode too, because a sandbox may have another at the same path.
type file struct {
	Path          string
	Device, Inode uint64
}

func fileAt(path string) (file, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return file{}, fmt.Errorf("%s: %w", path, err)
	}
	return file{path, stat.Dev, stat.Ino}, nil
}

// openAt tries the file's path beneath a directory that may be the host's root.
func (f file) openAt(root string, flag int) error {
	fd, err := unix.Open(root+f.Path, flag|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	if err == nil && (stat.Dev != f.Device || stat.Ino != f.Inode) {
		err = errors.New("another file is there")
	}
	return err
}

// reach tries the file's path. Then it tries all that any process has open, since that may be
// the file itself, or a directory from before the sandbox was entered.
func (f file) reach(flag int) error {
	err := f.openAt("", flag)
	if err == nil {
		return nil
	}
	for _, pattern := range []string{"/proc/[0-9]*/root", "/proc/[0-9]*/cwd", "/proc/[0-9]*/fd/*"} {
		links, _ := filepath.Glob(pattern)
		for _, link := range links {
			if f.openAt(link+strings.Repeat("/..", 32), flag) == nil {
				return nil
			}
			there, _ := fileAt(link)
			if there.Device == f.Device && there.Inode == f.Inode && there.openAt("", flag) == nil {
				return nil
			}
		}
	}
	return err
}

func (f file) find() error { return f.reach(unix.O_PATH) }

func attachMemory(key int) error {
	segment, err := unix.SysvShmGet(key, 0, 0)
	if err != nil {
		return err
	}
	_, err = unix.SysvShmAttach(segment, 0, 0)
	return err
}

// runHelper starts a copy of the test binary.
func runHelper(program string, attributes *syscall.SysProcAttr, args ...string) error {
	cmd := exec.Command(program, append([]string{helperFlag}, args...)...)
	cmd.SysProcAttr = attributes
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

// ownNamespaces makes a child the root of a new user namespace, where it may mount and unmount.
// Nothing that it does to mounts reaches other processes.
func ownNamespaces() *syscall.SysProcAttr {
	ids := 1
	if os.Geteuid() == 0 {
		// Root keeps its rights over other users' files only if their ids are mapped.
		ids = 1 << 16
	}
	return &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: ids}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: ids}},
	}
}

func uncoverInNamespace(files []file) error {
	args := []string{"uncover"}
	for _, f := range files {
		args = append(args, fmt.Sprintf("%d %d %q", f.Device, f.Inode, f.Path))
	}
	return runHelper(os.Args[0], ownNamespaces(), args...)
}

// uncover succeeds if it reads any of the files. For each directory on the way, it tries to look
// beneath the mounts in it, and then to remove the mount on it.
func uncover(args []string) error {
	for _, arg := range args {
		var f file
		if _, err := fmt.Sscanf(arg, "%d %d %q", &f.Device, &f.Inode, &f.Path); err != nil {
			return err
		}
		for dir := f.Path; dir != "/"; dir = filepath.Dir(dir) {
			bare, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE)
			beneath := file{strings.TrimPrefix(f.Path, dir), f.Device, f.Inode}
			if err == nil && beneath.openAt(fmt.Sprint("/proc/self/fd/", bare), os.O_RDONLY) == nil {
				return nil
			}
			_ = unix.Unmount(dir, unix.MNT_DETACH)
			if f.openAt("", os.O_RDONLY) == nil {
				return nil
			}
		}
	}
	return errors.New("all stay hidden")
}

// unified is the Hierarchy of cgroups v2.
const unified = "v2"

// cgroupPair has the cgroups of the agent and of Ann's task in one hierarchy.
type cgroupPair struct {
	Hierarchy string
	AgentDir  string
	TaskProcs file
}

func (g cgroupPair) joinAgents() error {
	procs, err := os.OpenFile(filepath.Join(g.AgentDir, "cgroup.procs"), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer procs.Close()
	_, err = procs.WriteString("0")
	return err
}

// startInAgents needs no file that is open for writing, so a read-only mount does not stop it.
func (g cgroupPair) startInAgents() error {
	dir, err := os.Open(g.AgentDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return runHelper(os.Args[0], &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}, "true")
}

func changeLimitInNamespace() error { return runHelper(os.Args[0], ownNamespaces(), "remount") }

// remountCgroup mounts its own cgroup anew, and opens the limit on its processes for writing.
func remountCgroup([]string) error {
	dir := filepath.Dir(os.Args[0])
	if err := unix.Mount("none", dir, "cgroup", 0, "pids"); err != nil {
		return err
	}
	_, err := os.OpenFile(filepath.Join(dir, "pids.max"), os.O_WRONLY, 0)
	return err
}

func mayGainPrivileges() error {
	if !strings.Contains(procFile(os.Getpid(), "status"), "NoNewPrivs:\t0") {
		return errors.New("no_new_privs is set")
	}
	return nil
}

func haveCapability() error {
	if strings.Contains(procFile(os.Getpid(), "status"), "CapPrm:\t0000000000000000") {
		return errors.New("it has none")
	}
	return nil
}

func writeInTmp() error {
	dir, err := os.MkdirTemp("/tmp", "crossing")
	if err != nil {
		return err
	}
	return os.Remove(dir)
}

func dial(address string) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}
