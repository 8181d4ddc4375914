package container

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// receiveTerminal listens on a socket while it calls the runtime, and returns the terminal that the runtime has sent there.
func receiveTerminal(socket string, call func() error) (*os.File, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	if err := call(); err != nil {
		return nil, err
	}
	deadline := time.Now().Add(runtimeTimeout)
	_ = listener.SetDeadline(deadline)
	conn, err := listener.AcceptUnix()
	if err != nil {
		return nil, fmt.Errorf("receive a terminal: %w", err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(deadline)
	master, err := receiveDescriptor(conn)
	if err != nil {
		return nil, fmt.Errorf("receive a terminal: %w", err)
	}
	// Closing it must interrupt a read.
	_ = unix.SetNonblock(master, true)
	return os.NewFile(uintptr(master), "terminal"), nil
}

func receiveDescriptor(conn *net.UnixConn) (int, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, unix.PathMax), control)
	if err != nil {
		return 0, err
	}
	messages, _ := unix.ParseSocketControlMessage(control[:n])
	for _, message := range messages {
		if fds, _ := unix.ParseUnixRights(&message); len(fds) > 0 {
			return fds[0], nil
		}
	}
	return 0, errors.New("the message has no descriptor")
}
