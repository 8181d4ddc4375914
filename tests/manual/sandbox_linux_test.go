package manual

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/tests/expect"
)

// sandboxName is the name under which the test program prepares a sandbox from inside.
const sandboxName = "manual-sandbox"

// user is the id of the user, and of her group, in a sandbox.
const user = 1000

// sandbox returns a command that runs bash with a network, processes and mounts of its own.
// It runs as the user ann, who can write only to Go's cache and to dir, which she sees as
// insideDir. Killing it ends every process that it has started.
func sandbox(t *testing.T, bash, dir, goCache string) *exec.Cmd {
	self, err := os.Executable()
	expect.NoError(t, err)
	return &exec.Cmd{
		Path: self, Args: []string{sandboxName, bash, dir, goCache},
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: user, HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: user, HostID: os.Getgid(), Size: 1}},
			AmbientCaps: []uintptr{unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN},
			Pdeathsig:   unix.SIGKILL,
		},
	}
}

// enterSandbox does not return in a process that sandbox has started.
func enterSandbox() {
	if os.Args[0] != sandboxName {
		return
	}
	// Capabilities belong to a thread.
	runtime.LockOSThread()
	bash, dir, goCache := os.Args[1], os.Args[2], os.Args[3]
	err := errors.Join(
		raiseLoopback(),
		mountFiles(dir, goCache),
		unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0),
	)
	if err == nil {
		err = syscall.Exec(bash, []string{"bash"}, os.Environ())
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// mountFiles keeps a block that lacks its mark from changing the machine.
func mountFiles(dir, goCache string) error {
	return errors.Join(
		unix.MountSetattr(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, &unix.MountAttr{Propagation: unix.MS_PRIVATE}),
		// This also hides the sockets of Docker and systemd, which work on a read-only mount.
		unix.Mount("none", "/run", "tmpfs", 0, ""),
		os.Mkdir(insideDir, 0o755),
		cover("/etc/hosts", "127.0.0.1 localhost head\n127.0.0.2 new.internal\n"),
		cover("/etc/passwd", fmt.Sprintf("ann:x:%d:%[1]d::%s/home:/bin/sh\n", user, insideDir)),
		unix.MountSetattr(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}),
		unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""),
		mountWritable(dir, insideDir),
		mountWritable(goCache, goCache),
	)
}

// cover mounts some text over a file.
func cover(path, text string) error {
	source := filepath.Join("/run", filepath.Base(path))
	return errors.Join(os.WriteFile(source, []byte(text), 0o644), unix.Mount(source, path, "", unix.MS_BIND, ""))
}

func mountWritable(source, target string) error {
	if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	return unix.MountSetattr(unix.AT_FDCWD, target, 0, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY})
}
