package supervisor

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/agent/reexec"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/internal/protocol/codec"
)

const (
	// attachTimeout bounds the attempts to reach a supervisor, and a wait for one to exit.
	attachTimeout = 30 * time.Second
	retryPause    = 10 * time.Millisecond
	// maxSpawns stops a binary that dies at once from being started over and over.
	maxSpawns = 3
)

// connection is one connection to a supervisor.
type connection struct {
	conn  *net.UnixConn
	in    *bufio.Reader
	hello hello
	// reaped closes when the supervisor has exited. It is nil for one that an
	// earlier process started.
	reaped chan struct{}
}

// attach connects to dir's supervisor, and starts one if none holds the lock.
// It has to retry only if a supervisor is just exiting.
func attach(dir workdir.Layout) (*connection, error) {
	deadline := time.Now().Add(attachTimeout)
	for spawns := 0; ; time.Sleep(retryPause) {
		lock, err := tryLock(dir.Lock())
		if err != nil {
			return nil, err
		}
		l := &connection{}
		if lock != nil {
			spawns++
			l.reaped, err = spawnSupervisor(dir, lock)
			if diskspace.IsFull(err) {
				dir.FreeReserve()
				l.reaped, err = spawnSupervisor(dir, lock)
			}
			_ = lock.Close()
			if err != nil {
				return nil, fmt.Errorf("start the supervisor: %w", err)
			}
		}
		switch err := l.connect(dir.Private(), deadline); {
		case err == nil && l.hello.Version == protocolVersion:
			return l, nil
		case err == nil:
			_ = l.conn.Close()
			return nil, fmt.Errorf("the supervisor (pid %d) speaks protocol %d and this program %d; it exits when its tasks have ended",
				l.hello.PID, l.hello.Version, protocolVersion)
		case spawns == maxSpawns || time.Now().After(deadline):
			return nil, fmt.Errorf("reach the supervisor, whose log is %s: %w", dir.SupervisorLog(), err)
		}
	}
}

func (l *connection) connect(socketDir string, deadline time.Time) (err error) {
	l.conn, err = dial(socketDir)
	if err != nil {
		return err
	}
	l.in = bufio.NewReader(l.conn)
	_ = l.conn.SetReadDeadline(deadline)
	if err := codec.ReadFrame(l.in, new(bytes.Buffer), &l.hello); err != nil {
		_ = l.conn.Close()
		return err
	}
	return l.conn.SetReadDeadline(time.Time{})
}

// tryLock returns nil if another process holds the lock.
func tryLock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, nil
		}
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return file, nil
}

// spawnSupervisor hands the child the lock, already held, and the socket,
// already listening. So there is never a second one, and no wait for it to be ready.
func spawnSupervisor(dir workdir.Layout, lock *os.File) (reaped chan struct{}, err error) {
	binary, err := reexec.Binary()
	if err != nil {
		return nil, err
	}
	socket, err := listen(dir.Private())
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	logFile, err := os.OpenFile(dir.SupervisorLog(), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer logFile.Close()

	cmd := &exec.Cmd{
		Path:        binary,
		Args:        []string{supervisorName, string(dir)},
		Env:         []string{},
		Dir:         "/",
		Stderr:      logFile,
		ExtraFiles:  []*os.File{lockFD - 3: lock, socketFD - 3: socket},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	reaped = make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(reaped)
	}()
	return reaped, nil
}

// awaitExit waits for a supervisor that has been left with nothing to do.
func (l *connection) awaitExit(dir workdir.Layout) error {
	for giveUp := time.After(attachTimeout); ; {
		select {
		case <-l.reaped:
			return nil
		case <-giveUp:
			return fmt.Errorf("the supervisor (pid %d) did not exit", l.hello.PID)
		case <-time.After(retryPause):
		}
		if l.reaped != nil {
			continue
		}
		if lock, err := tryLock(dir.Lock()); err != nil {
			return err
		} else if lock != nil {
			return lock.Close()
		}
	}
}
