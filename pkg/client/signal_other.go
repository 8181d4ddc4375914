//go:build !unix

package client

import "os"

// signalName knows the two signals that every system has.
func signalName(signal os.Signal) string {
	return map[os.Signal]string{os.Interrupt: "SIGINT", os.Kill: "SIGKILL"}[signal]
}
