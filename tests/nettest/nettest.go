// Package nettest helps tests that need a server to be absent.
package nettest

import (
	"fmt"
	"syscall"
	"testing"
)

// ClosedPort returns the URL of a port that is bound, so that nothing else can
// take it, and refuses connections.
func ClosedPort(t *testing.T) string {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Close(fd) })
	if err := syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		t.Fatal(err)
	}
	addr, err := syscall.Getsockname(fd)
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("nats://127.0.0.1:%d", addr.(*syscall.SockaddrInet4).Port)
}
