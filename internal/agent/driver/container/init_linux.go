package container

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/reexec"
)

// A main process that was process 1 would ignore SIGTERM, and would take its background work with it when it exits.
// So process 1 is an init of Billet's. It stays outside the container's root, where it finds its own libraries,
// and has a capability that no container has, so that none can trace it or follow its links in /proc.

// initProcess is process 1 of a container.
type initProcess struct {
	pid int
	// pidNamespace is what the link to that of each of the container's processes reads.
	pidNamespace string
	// lifeline is a pipe to which nothing is written. The init exits when it ends, as it does with the supervisor.
	lifeline *os.File
	// stop returns once it has exited, and so has every process of the container.
	stop func()
}

// startInit starts an init with a spec's mappings of ids, and has the spec join its namespaces.
func (h *Host) startInit(spec *oci.Linux) (_ *initProcess, err error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	var pid, pidfd int
	if h.spawner != nil {
		pid, err = h.spawner.spawn(r)
	} else {
		pid, err = forkInit(h.Fork, r.Fd(), inUserNamespace(spec.UIDMappings, spec.GIDMappings, unix.CLONE_NEWPID))
	}
	if err == nil {
		pidfd, err = unix.PidfdOpen(pid, 0)
	}
	if err != nil {
		_ = w.Close()
		return nil, err
	}
	spec.Namespaces = []oci.LinuxNamespace{
		{Type: oci.UserNamespace, Path: proc.Dir(pid) + "/ns/user"},
		{Type: oci.PIDNamespace, Path: proc.Dir(pid) + "/ns/pid"},
		{Type: oci.MountNamespace},
		{Type: oci.IPCNamespace},
		{Type: oci.CgroupNamespace},
	}
	stop := sync.OnceFunc(func() {
		_ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0)
		poll(pidfd, -1)
		_ = unix.Close(pidfd)
		_ = w.Close()
	})
	return &initProcess{pid: pid, pidNamespace: pidNamespaceOf(pid), lifeline: w, stop: stop}, nil
}

// poll reports whether a descriptor can be read or has an error, within so many milliseconds. -1 is for ever.
func poll(fd, timeout int) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, timeout)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

func forkInit(fork Fork, stdin uintptr, sys *syscall.SysProcAttr, args ...string) (int, error) {
	binary, err := reexec.Binary()
	if err != nil {
		return 0, err
	}
	sys.Setsid = true
	pid, _, err := fork(binary, append([]string{InitName}, args...), &syscall.ProcAttr{
		Dir:   "/",
		Env:   []string{"GOMAXPROCS=1", "GOGC=off", "GORACE=atexit_sleep_ms=0"},
		Files: []uintptr{stdin},
		Sys:   sys,
	})
	return pid, err
}

// inUserNamespace returns the attributes of a process in a new user namespace, and in any others.
func inUserNamespace(uids, gids []oci.LinuxIDMapping, others uintptr) *syscall.SysProcAttr {
	// Groups are fixed in the namespace of an agent that is not root, and so in those beneath it.
	setgroups, _ := os.ReadFile("/proc/self/setgroups")
	return &syscall.SysProcAttr{
		Cloneflags:                 unix.CLONE_NEWUSER | others,
		UidMappings:                forKernel(uids),
		GidMappings:                forKernel(gids),
		GidMappingsEnableSetgroups: strings.TrimSpace(string(setgroups)) == "allow",
		AmbientCaps:                []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SYS_CHROOT},
	}
}

func forKernel(mappings []oci.LinuxIDMapping) (ranges []syscall.SysProcIDMap) {
	for _, m := range mappings {
		ranges = append(ranges, syscall.SysProcIDMap{ContainerID: int(m.ContainerID), HostID: int(m.HostID), Size: int(m.Size)})
	}
	return ranges
}

// end does nothing for a nil init.
func (p *initProcess) end() {
	if p != nil {
		p.stop()
	}
}

// alive is false from before the kernel kills the container's other processes, since an init's files close first.
func (p *initProcess) alive() bool { return !poll(int(p.lifeline.Fd()), 0) }

func pidNamespaceOf(pid int) string {
	link, _ := os.Readlink(proc.Dir(pid) + "/ns/pid")
	return link
}

func (p *initProcess) others() []int {
	return slices.DeleteFunc(proc.All(), func(pid int) bool {
		if pid == p.pid || p.pidNamespace == "" || pidNamespaceOf(pid) != p.pidNamespace {
			return true
		}
		info, ok := proc.Inspect(pid)
		return !ok || !info.Alive()
	})
}

// RunInit is the main function of a container's init, and of the spawner. It returns once its standard input ends.
func RunInit(args []string) error {
	if slices.Contains(args, spawnerArgument) {
		return runSpawner()
	}
	if err := sandbox.IgnoreSignals(); err != nil {
		return err
	}
	// In a directory with nothing mounted beneath it, /proc/1/mounts does not list the host's mounts.
	_ = unix.Chroot("/proc/self/fdinfo")
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}
