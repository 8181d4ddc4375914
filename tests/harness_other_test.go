//go:build !linux

package tests

import (
	"net"
	"syscall"
	"testing"
)

func childAttributes() *syscall.SysProcAttr { return nil }

// reserveAddress returns a loopback address that is free now.
func reserveAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, listener.Close())
	return listener.Addr().String()
}
