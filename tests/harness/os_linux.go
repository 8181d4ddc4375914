package harness

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/tests/expect"
)

// childAttributes ends a child even if the test binary dies without cleaning up.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// ReserveAddress returns a loopback address that stays this test's while its server is down.
// Linux gives nobody else the port of a bound socket, but lets a server listen on it as long
// as that socket does not.
func ReserveAddress(t testing.TB) string {
	t.Helper()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	expect.NoError(t, err)
	t.Cleanup(func() { _ = syscall.Close(fd) })
	expect.NoError(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	expect.NoError(t, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	bound, err := syscall.Getsockname(fd)
	expect.NoError(t, err)
	return fmt.Sprintf("127.0.0.1:%d", bound.(*syscall.SockaddrInet4).Port)
}
