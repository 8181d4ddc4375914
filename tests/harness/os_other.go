//go:build !linux

package harness

import (
	"net"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/tests/expect"
)

func childAttributes() *syscall.SysProcAttr { return nil }

// ReserveAddress returns a loopback address that is free now.
func ReserveAddress(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	expect.NoError(t, listener.Close())
	return listener.Addr().String()
}
