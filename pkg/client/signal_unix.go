//go:build unix

package client

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func signalName(signal os.Signal) string {
	number, _ := signal.(syscall.Signal)
	return unix.SignalName(number)
}
