package container

import (
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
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
	// stop returns once it has exited, and so has every process of the container.
	stop func()
}

// startInit starts an init with a spec's mappings of ids, and has the spec join its namespaces.
func startInit(fork Fork, spec *oci.Linux) (*initProcess, error) {
	binary, err := reexec.Binary()
	if err != nil {
		return nil, err
	}
	// Nothing is written to this pipe. It ends when the supervisor does.
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	pid, exited, err := fork(binary, []string{InitName}, &syscall.ProcAttr{
		Dir:   "/",
		Env:   []string{"GOMAXPROCS=1"},
		Files: []uintptr{r.Fd(), uintptr(syscall.Stdout), uintptr(syscall.Stderr)},
		Sys: &syscall.SysProcAttr{
			Setsid:                     true,
			Cloneflags:                 unix.CLONE_NEWUSER | unix.CLONE_NEWPID,
			UidMappings:                forKernel(spec.UIDMappings),
			GidMappings:                forKernel(spec.GIDMappings),
			GidMappingsEnableSetgroups: maySetGroups(),
			AmbientCaps:                []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SYS_CHROOT},
		},
	})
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
		// Once it has been reaped, its id may be another process's.
		if len(exited) == 0 {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		<-exited
		_ = w.Close()
	})
	return &initProcess{pid: pid, pidNamespace: pidNamespaceOf(pid), stop: stop}, nil
}

// maySetGroups is false in the user namespace of an agent that is not root, and so in those beneath it.
func maySetGroups() bool {
	setting, _ := os.ReadFile("/proc/self/setgroups")
	return strings.TrimSpace(string(setting)) == "allow"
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

// idInside returns the id that a process has in its container, or zero if it has ended.
func idInside(pid int) int {
	status, _ := os.ReadFile(proc.Dir(pid) + "/status")
	_, line, _ := strings.Cut(string(status), "\nNSpid:")
	line, _, _ = strings.Cut(line, "\n")
	id, _ := strconv.Atoi(line[strings.LastIndex(line, "\t")+1:])
	return id
}

// RunInit is the main function of a container's init. It returns once its standard input ends.
func RunInit([]string) error {
	// With SIGCHLD ignored, the kernel reaps the orphans.
	signal.Ignore()
	// In a directory with nothing mounted beneath it, /proc/1/mounts does not list the host's mounts.
	_ = unix.Chroot("/proc/self/fdinfo")
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}
