package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/reexec"
)

// probeArgument has an init try out what a supervisor would do, and exit.
const probeArgument = "probe"

func unprivileged() bool { return os.Geteuid() != 0 }

// GrantRights lets a new process make sandboxes. Root needs nothing. Any other user's process gets a user
// namespace in which it keeps its ids, and the mount and IPC namespaces to which its threads return.
func GrantRights(attr *syscall.SysProcAttr) {
	if !unprivileged() {
		return
	}
	attr.Cloneflags |= unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWIPC
	attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}}
	attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SYS_CHROOT, unix.CAP_SYS_PTRACE, unix.CAP_SETPCAP}
}

// Isolate gives a helper of the agent's the namespaces and the rights that Confine needs.
func Isolate(attr *syscall.SysProcAttr) {
	GrantRights(attr)
	attr.Cloneflags |= namespaces
}

// Check tries to make a sandbox. The error says why this host cannot, and what would help.
func Check() error {
	binary, err := reexec.Binary()
	if err != nil {
		return err
	}
	cmd := &exec.Cmd{Path: binary, Args: []string{InitName, probeArgument}, Env: initEnv, Dir: "/", SysProcAttr: &syscall.SysProcAttr{}}
	Isolate(cmd.SysProcAttr)
	said, err := cmd.Output()
	if err == nil && string(said) == ready {
		return nil
	}
	failure := string(said)
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		failure = "create namespaces: " + errno.Error()
	} else if failure == "" {
		failure = fmt.Sprint("its init failed: ", err)
	}
	return fmt.Errorf("%s (%s)", diagnose(failure, unprivileged(), readSetting), failure)
}

func readSetting(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
	return strings.TrimSpace(string(value))
}

// diagnose names the likely cause of a probe's failure, and its remedy. setting reads a sysctl.
func diagnose(failure string, unprivileged bool, setting func(name string) string) string {
	const (
		asRoot   = "run the agent as root with --task-user"
		appArmor = "kernel.apparmor_restrict_unprivileged_userns"
	)
	if strings.HasSuffix(failure, syscall.ENOSYS.Error()) {
		return "the kernel lacks a system call: use Linux 5.2 or later, outside any container"
	}
	if !unprivileged {
		return "root may not make namespaces and mounts here, as in a container: run the agent outside it, or in a privileged one"
	}
	for _, name := range []string{"user.max_user_namespaces", "kernel.unprivileged_userns_clone"} {
		if setting(name) == "0" {
			return "user namespaces are off: raise the sysctl " + name + ", or " + asRoot
		}
	}
	if setting(appArmor) == "1" {
		return "AppArmor restricts user namespaces, as on Ubuntu 24.04: give this program a profile that allows userns, " +
			"set the sysctl " + appArmor + " to 0, or " + asRoot
	}
	return "this user may not make namespaces and mounts here, as in a container or a restricted service: run the agent outside it, or " + asRoot
}
