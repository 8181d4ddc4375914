package cgroup

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/machine"
)

// instruction is the kernel's struct bpf_insn, on a little-endian machine.
type instruction struct {
	operation uint8
	// registers has the source in its upper half, and the destination in its lower.
	registers uint8
	offset    int16
	constant  int32
}

// deviceFilter returns a BPF program that refuses to read or write the hidden devices, and allows all else.
func deviceFilter(hidden []machine.Device) []instruction {
	// The registers. The kernel passes a struct bpf_cgroup_dev_ctx in request.
	const verdict, request, kind, major, minor = 0, 1, 2, 3, 4
	load := func(register uint8, offset int16) instruction {
		return instruction{operation: unix.BPF_LDX | unix.BPF_MEM | unix.BPF_W, registers: request<<4 | register, offset: offset}
	}
	// skipIf skips so many instructions if the register and the constant meet the condition.
	skipIf := func(register, condition uint8, constant int32, count int16) instruction {
		return instruction{operation: unix.BPF_JMP | condition, registers: register, offset: count, constant: constant}
	}
	set := instruction{operation: unix.BPF_ALU64 | unix.BPF_MOV, registers: verdict}
	exit := instruction{operation: unix.BPF_JMP | unix.BPF_EXIT}
	deny := set
	allow := set
	allow.constant = 1

	// kind has the access in its upper half, and the type of device in its lower.
	program := []instruction{
		load(kind, 0), load(major, 4), load(minor, 8),
		skipIf(kind, unix.BPF_JSET, unix.BPF_DEVCG_DEV_CHAR, 2), allow, exit,
		skipIf(kind, unix.BPF_JSET, (unix.BPF_DEVCG_ACC_READ|unix.BPF_DEVCG_ACC_WRITE)<<16, 2), allow, exit,
	}
	for _, device := range hidden {
		program = append(program,
			skipIf(major, unix.BPF_JNE, int32(device.Major), 3),
			skipIf(minor, unix.BPF_JNE, int32(device.Minor), 2),
			deny, exit)
	}
	return append(program, allow, exit)
}

// attachDeviceFilter is for v2. The program lasts as long as the group.
func attachDeviceFilter(dir string, hidden []machine.Device) error {
	group, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer group.Close()
	filter := deviceFilter(hidden)
	program, err := loadProgram(filter)
	if errors.Is(err, unix.EPERM) {
		withoutLockedMemoryLimit(func() { program, err = loadProgram(filter) })
	}
	if err != nil {
		return fmt.Errorf("load a BPF program: %w", err)
	}
	defer unix.Close(program)
	// With BPF_F_ALLOW_MULTI it also binds the groups beneath, whatever programs they are given.
	attach := struct{ target, program, attachType, flags uint32 }{
		uint32(group.Fd()), uint32(program), unix.BPF_CGROUP_DEVICE, unix.BPF_F_ALLOW_MULTI,
	}
	if _, err := bpf(unix.BPF_PROG_ATTACH, &attach); err != nil {
		return fmt.Errorf("attach a BPF program to %s: %w", dir, err)
	}
	return nil
}

func loadProgram(program []instruction) (fd int, err error) {
	license := []byte("Apache-2.0\x00")
	var pinner runtime.Pinner
	defer pinner.Unpin()
	address := func(p unsafe.Pointer) uint64 {
		pinner.Pin(p)
		return uint64(uintptr(p))
	}
	return bpf(unix.BPF_PROG_LOAD, &struct {
		programType, length   uint32
		instructions, license uint64
	}{unix.BPF_PROG_TYPE_CGROUP_DEVICE, uint32(len(program)), address(unsafe.Pointer(&program[0])), address(unsafe.Pointer(&license[0]))})
}

// bpf makes the system call. attr is the beginning of the command's part of union bpf_attr.
func bpf[T any](command uintptr, attr *T) (int, error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(attr)), unsafe.Sizeof(*attr))
		switch errno {
		case 0:
			return int(result), nil
		case unix.EAGAIN, unix.EINTR:
			// A signal has interrupted the verifier.
		default:
			return 0, errno
		}
	}
}

// withoutLockedMemoryLimit is for Linux before 5.11, which counts all of root's BPF programs against
// that limit. It calls f only if it can lift the limit, and no child inherits the change.
func withoutLockedMemoryLimit(f func()) {
	syscall.ForkLock.Lock()
	defer syscall.ForkLock.Unlock()
	var before unix.Rlimit
	if unix.Prlimit(0, unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}, &before) == nil {
		f()
		_ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &before) // Lowering a limit cannot fail.
	}
}
