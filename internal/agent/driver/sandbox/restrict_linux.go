package sandbox

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// restrictProcess readies a supervisor for forking into sandboxes.
func restrictProcess() error {
	if !unprivileged() {
		return nil
	}
	// Until it loads its program, an attempt's process has the supervisor's memory and files.
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

// restrictThread makes sure that the children of the calling thread gain no privileges. It cannot be undone.
func restrictThread(mode Mode) error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("set no_new_privs: %w", err)
	}
	if unprivileged() {
		if err := withholdCapabilities(); err != nil {
			return fmt.Errorf("drop capabilities: %w", err)
		}
	}
	if mode == SharedAccount {
		return denyKeyrings()
	}
	return nil
}

// withholdCapabilities leaves the thread the capabilities that it needs, and the programs that it starts none.
func withholdCapabilities() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	// With this one, it could follow the links in the init's /proc out of the sandbox's root.
	sets[0].Effective &^= 1 << unix.CAP_SYS_PTRACE
	// The ambient set is emptied with the inheritable one.
	sets[0].Inheritable = 0
	sets[1].Inheritable = 0
	// The supervisor has this one for containers. The thread must reach no more files than an attempt would.
	sets[0].Effective &^= 1 << unix.CAP_DAC_OVERRIDE
	err := unix.Capset(&header, &sets[0])
	for capability := uintptr(0); err == nil; capability++ {
		err = unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) {
			return nil // The kernel knows no more.
		}
	}
	return err
}

// newSessionKeyring keeps the thread's next child from sharing keys with the agent, or with any other account's attempt.
func newSessionKeyring() error {
	_, err := unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0)
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		return nil // Nor can the child use keyrings.
	}
	return os.NewSyscallError("keyctl", err)
}

// addKeyCalls has the number of add_key for each instruction set that a supported machine can run.
// request_key and keyctl follow it.
var addKeyCalls = map[uint32]uint32{
	unix.AUDIT_ARCH_X86_64:  248,
	unix.AUDIT_ARCH_I386:    286,
	unix.AUDIT_ARCH_AARCH64: 217,
	unix.AUDIT_ARCH_ARM:     309,
}

// denyKeyrings makes the kernel seem to have no keyrings. See seccomp(2).
func denyKeyrings() error {
	const (
		// These are offsets in struct seccomp_data.
		numberField = 0
		archField   = 4
		x32Bit      = 0x40000000

		load = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
	)
	var filter []unix.SockFilter
	for arch, addKey := range addKeyCalls {
		// Each jump that is taken leads to the next instruction set's part.
		filter = append(filter, []unix.SockFilter{
			{Code: load, K: archField},
			{Code: unix.BPF_JMP | unix.BPF_JEQ, K: arch, Jf: 5},
			{Code: load, K: numberField},
			{Code: unix.BPF_ALU | unix.BPF_AND, K: ^uint32(x32Bit)},
			{Code: unix.BPF_JMP | unix.BPF_JGE, K: addKey, Jf: 2},
			{Code: unix.BPF_JMP | unix.BPF_JGT, K: addKey + 2, Jt: 1},
			{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
		}...)
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// Without the flag, kernels before 5.16 slow a filtered process down to guard it against speculation.
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW,
		uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	}
	return nil
}
