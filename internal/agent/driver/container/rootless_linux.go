package container

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
)

// Once the supervisor of an agent that is not root has sandboxes, it is not dumpable, and so cannot write the id maps
// of a new user namespace. So it first makes one for all its containers, which each have only the agent's ids anyway.
// A process with threads cannot enter a user namespace, so a spawner stays in there to start the containers' inits.

const spawnerArgument = "spawner"

// spawner is the supervisor's side of that process. It is sent a lifeline, and answers with an init's id or an error.
type spawner struct {
	mu   sync.Mutex
	conn *net.UnixConn
}

// GrantRights adds to sandbox.GrantRights what a process needs to make containers. Root needs nothing.
func GrantRights(attr *syscall.SysProcAttr) {
	if os.Geteuid() != 0 {
		// An overlay works with the rights of whoever mounted it, in a directory that has no permissions.
		attr.AmbientCaps = append(attr.AmbientCaps, unix.CAP_DAC_OVERRIDE)
	}
}

// ReserveUserNamespace readies a process that is not root for making containers, even once it has sandboxes.
func (h *Host) ReserveUserNamespace() error {
	if os.Geteuid() == 0 {
		return nil
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	defer unix.Close(ends[1])
	conn, err := connOf(os.NewFile(uintptr(ends[0]), "spawner"))
	if err != nil {
		return err
	}
	asRoot := func(id int) []oci.LinuxIDMapping { return []oci.LinuxIDMapping{{HostID: uint32(id), Size: 1}} }
	_, err = forkInit(h.Fork, uintptr(ends[1]), inUserNamespace(asRoot(os.Geteuid()), asRoot(os.Getegid()), 0), spawnerArgument)
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	h.spawner = &spawner{conn: conn}
	return nil
}

// connOf takes over a socket.
func connOf(socket *os.File) (*net.UnixConn, error) {
	defer socket.Close()
	conn, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

func (s *spawner) spawn(lifeline *os.File) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var answer [256]byte
	n, _, err := s.conn.WriteMsgUnix([]byte{0}, unix.UnixRights(int(lifeline.Fd())), nil)
	if err == nil {
		n, err = s.conn.Read(answer[:])
	}
	if err != nil {
		return 0, fmt.Errorf("the process that starts them has gone; restart the agent when the host is idle: %w", err)
	}
	pid, err := strconv.Atoi(string(answer[:n]))
	if err != nil {
		return 0, errors.New(string(answer[:n]))
	}
	return pid, nil
}

// runSpawner returns when the supervisor has gone.
func runSpawner() error {
	// The kernel then reaps the inits.
	signal.Ignore(syscall.SIGCHLD)
	conn, err := connOf(os.Stdin)
	if err != nil {
		return err
	}
	fork := func(path string, args []string, attr *syscall.ProcAttr) (int, <-chan proc.Exit, error) {
		pid, err := syscall.ForkExec(path, args, attr)
		return pid, nil, err
	}
	for {
		lifeline, err := receiveDescriptor(conn)
		if err != nil {
			return nil //nolint:nilerr // That is how it ends.
		}
		pid, err := forkInit(fork, uintptr(lifeline), &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID})
		_ = unix.Close(lifeline)
		answer := strconv.Itoa(pid)
		if err != nil {
			answer = err.Error()
		}
		if _, err := conn.Write([]byte(answer)); err != nil {
			return err
		}
	}
}
