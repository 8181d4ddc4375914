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

	"github.com/billet-sched/billet/internal/agent/driver/container"
	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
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
func attach(dir workdir.Layout, mode sandbox.Mode) (*connection, error) {
	deadline := time.Now().Add(attachTimeout)
	for spawns := 0; ; time.Sleep(retryPause) {
		lock, err := tryLock(dir.Lock())
		if err != nil {
			return nil, err
		}
		c := &connection{}
		if lock != nil {
			spawns++
			c.reaped, err = spawnSupervisor(dir, mode, lock)
			if diskspace.IsFull(err) {
				dir.FreeReserve()
				c.reaped, err = spawnSupervisor(dir, mode, lock)
			}
			_ = lock.Close()
			if err != nil {
				return nil, fmt.Errorf("start the supervisor: %w", err)
			}
		}
		err = c.connect(dir.Private(), deadline)
		switch {
		case err == nil && c.hello.Version == protocolVersion:
			return c, nil
		case err == nil:
			_ = c.conn.Close()
			return nil, fmt.Errorf("the supervisor (pid %d) speaks protocol %d and this program %d; it exits when its tasks have ended",
				c.hello.PID, c.hello.Version, protocolVersion)
		case spawns == maxSpawns || time.Now().After(deadline):
			return nil, fmt.Errorf("reach the supervisor, whose log is %s: %w", dir.SupervisorLog(), err)
		}
	}
}

func (c *connection) connect(socketDir string, deadline time.Time) (err error) {
	c.conn, err = dial(socketDir)
	if err != nil {
		return err
	}
	c.in = bufio.NewReader(c.conn)
	_ = c.conn.SetReadDeadline(deadline)
	if err := codec.ReadFrame(c.in, new(bytes.Buffer), &c.hello); err != nil {
		_ = c.conn.Close()
		return err
	}
	return c.conn.SetReadDeadline(time.Time{})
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
func spawnSupervisor(dir workdir.Layout, mode sandbox.Mode, lock *os.File) (reaped chan struct{}, err error) {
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
	if mode != sandbox.Off {
		cmd.Args = append(cmd.Args, string(mode))
		sandbox.GrantRights(cmd.SysProcAttr)
		container.GrantRights(cmd.SysProcAttr)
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
func (c *connection) awaitExit(dir workdir.Layout) error {
	giveUp := time.After(attachTimeout)
	for {
		select {
		case <-c.reaped:
			return nil
		case <-giveUp:
			return fmt.Errorf("the supervisor (pid %d) did not exit", c.hello.PID)
		case <-time.After(retryPause):
		}
		if c.reaped != nil {
			continue
		}
		lock, err := tryLock(dir.Lock())
		if err != nil {
			return err
		}
		if lock != nil {
			return lock.Close()
		}
	}
}
