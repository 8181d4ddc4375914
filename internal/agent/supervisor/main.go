package supervisor

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/container"
	"github.com/billet-sched/billet/internal/agent/driver/process"
	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/outputs"
	"github.com/billet-sched/billet/internal/agent/reexec"
	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/agent/workdir"
)

// supervisorName is the argv[0] that makes a process the supervisor.
const supervisorName = "billet-supervisor"

// The descriptors that a supervisor inherits.
const (
	lockFD   = 3
	socketFD = 4
)

// Main returns at once, unless this process was started as a supervisor or one of
// its helpers: then it does that job and exits. Call it first in main, and in TestMain.
func Main() {
	reexec.Dispatch(map[string]reexec.Helper{
		supervisorName:             supervise,
		process.WardenName:         process.RunWarden,
		taskuser.ProbeName:         taskuser.RunProbe,
		outputs.HelperName:         outputs.RunHelper,
		container.InitName:         container.RunInit,
		process.ContainerProbeName: process.RunContainerProbe,
		sandbox.InitName:           sandbox.RunInit,
	})
}

// supervise is the main function of the supervisor. Its arguments are the data directory and, unless that is off, the sandboxes' mode.
func supervise(args []string) error {
	if len(args) == 0 {
		return errors.New("only an agent can start a supervisor")
	}
	syscall.CloseOnExec(lockFD)
	closeInheritedFiles()

	socket := os.NewFile(socketFD, socketName)
	listener, err := net.FileListener(socket)
	if err != nil {
		return fmt.Errorf("take over the socket: %w", err)
	}
	_ = socket.Close()

	processes := process.New(lockID())
	defer processes.Close()
	processes.RemoveAbandonedContainers(workdir.Layout(args[0]).Containers())
	processes.ShareCoresWith(retiredCgroup(workdir.Layout(args[0])))
	s := newServer(workdir.Layout(args[0]), processes)
	s.setPolicy = processes.SetPolicy
	if len(args) > 1 {
		s.mode = sandbox.Mode(args[1])
		if err := processes.Separate(s.mode, maxLaunches); err != nil {
			return fmt.Errorf("prepare for sandboxes: %w", err)
		}
	}
	ReserveThreads()
	if err := s.recoverAttempts(); err != nil {
		return fmt.Errorf("recover attempts: %w", err)
	}
	// The next agent waits for this process to exit.
	defer s.temp.Close(attachTimeout / 2)
	s.run(listener)
	return s.syncResults()
}

// lockID names the lock's inode. It is the same for successive supervisors of a data
// directory, and no other supervisor can have it while this one lives.
func lockID() string {
	var lock unix.Stat_t
	_ = unix.Fstat(lockFD, &lock)
	return inodeID(&lock)
}

func inodeID(file *unix.Stat_t) string { return fmt.Sprintf("%x-%x", file.Dev, file.Ino) }

// closeInheritedFiles closes what the agent's own parent leaked into it. Tasks must
// not see those files, and a pipe held open here would keep its reader waiting.
// Whatever Go opens is marked close-on-exec, which tells the two apart.
func closeInheritedFiles() {
	dir, err := os.Open("/dev/fd")
	if err != nil {
		return
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	for _, name := range names {
		fd, err := strconv.Atoi(name)
		if err != nil || fd <= socketFD {
			continue
		}
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}
