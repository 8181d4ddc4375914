package container

import (
	"runtime"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// architectures has the kinds of program that a host runs. A filter kills those of any kind that it does not name.
var architectures = map[string][]oci.Arch{
	"amd64": {oci.ArchX86_64, oci.ArchX86},
	"arm64": {oci.ArchAARCH64, oci.ArchARM},
}

// seccompProfile refuses the calls that need no capability, and that reach beyond a container or have often had flaws.
// Docker's default profile refuses them too. It lists those rather than all that are allowed, since the runtime compiles
// it anew at each start, and an owner can make any other call from a task without an image.
func seccompProfile() *oci.LinuxSeccomp {
	refuse := func(errno unix.Errno, args []oci.LinuxSeccompArg, names ...string) oci.LinuxSyscall {
		return oci.LinuxSyscall{Names: names, Action: oci.ActErrno, ErrnoRet: new(uint(errno)), Args: args}
	}
	return &oci.LinuxSeccomp{
		DefaultAction: oci.ActAllow,
		Architectures: architectures[runtime.GOARCH],
		Syscalls: []oci.LinuxSyscall{
			refuse(unix.EPERM, nil,
				"add_key", "keyctl", "request_key", "bpf", "perf_event_open", "userfaultfd", "syslog", "setns",
				"io_uring_setup", "io_uring_enter", "io_uring_register", "fanotify_init", "open_by_handle_at", "quotactl", "quotactl_fd", "uselib"),
			// Every other kind of namespace needs a capability.
			refuse(unix.EPERM,
				[]oci.LinuxSeccompArg{{Value: unix.CLONE_NEWUSER, ValueTwo: unix.CLONE_NEWUSER, Op: oci.OpMaskedEqual}}, "clone", "unshare"),
			refuse(unix.EPERM,
				[]oci.LinuxSeccompArg{{Value: 0xffffffff, ValueTwo: unix.AF_VSOCK, Op: oci.OpMaskedEqual}}, "socket"),
			// A filter cannot see its flags. The C library then falls back on clone.
			refuse(unix.ENOSYS, nil, "clone3"),
		},
	}
}
