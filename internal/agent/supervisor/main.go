package supervisor

import (
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// supervisorName is the argv[0] that makes a process the supervisor.
const supervisorName = "billet-supervisor"

// The descriptors that a supervisor inherits.
const (
	lockFD   = 3
	socketFD = 4
)

// mainCalled lets Open refuse to start a binary that would not act as a supervisor.
var mainCalled bool

var errNoMain = errors.New("this program cannot run tasks: its main or TestMain must call runner.Main first")

// Main returns at once, unless this process was started as a supervisor or one of
// its helpers: then it does that job and exits. Call it first in main, and in TestMain.
func Main() {
	mainCalled = true
	var err error
	switch name, args := os.Args[0], os.Args[1:]; {
	case name == supervisorName && len(args) == 1:
		err = supervise(layout(args[0]))
	case name == wardenName:
		err = ward(args)
	case name == probeName:
		err = answerProbe()
	default:
		return
	}
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func supervise(dir layout) error {
	syscall.CloseOnExec(lockFD)
	closeStrayFiles()
	setProcessName(supervisorName)
	ReserveThreads()
	// Under nohup or a shell's & these signals arrive ignored, and tasks would
	// inherit that. A handled signal goes back to its default on exec.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT)
	if err := prepareSupervisor(); err != nil {
		log.Printf("cannot adopt the orphans of tasks: %v", err)
	}

	socket := os.NewFile(socketFD, socketName)
	listener, err := net.FileListener(socket)
	if err != nil {
		return fmt.Errorf("take over the socket: %w", err)
	}
	_ = socket.Close()

	s := newSupervisor(dir)
	defer s.cgroups.close()
	if err := s.recoverAttempts(); err != nil {
		return fmt.Errorf("recover attempts: %w", err)
	}
	s.run(listener)
	return s.syncResults()
}

// closeStrayFiles closes what the agent's own parent leaked into it. Tasks must
// not see those files, and a pipe held open here would keep its reader waiting.
// Whatever Go opens is marked close-on-exec, which tells the two apart.
func closeStrayFiles() {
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
