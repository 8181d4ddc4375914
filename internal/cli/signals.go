package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// signalled is the cause of a context that a signal ended.
type signalled syscall.Signal

func (s signalled) Error() string { return syscall.Signal(s).String() }

// sameSignal is the time in which another signal counts as the same. The timeout
// command, for one, signals its child and then the child's process group.
const sameSignal = 300 * time.Millisecond

// catchSignals turns the first signal into an interruption, so that a command can
// clean up. A later one ends the program at once.
func catchSignals(interrupt context.CancelCauseFunc) (stop func()) {
	// With this, a closed pipe gives a write error instead of ending the program.
	pipes := make(chan os.Signal, 1)
	signal.Notify(pipes, syscall.SIGPIPE)
	signals := make(chan os.Signal, 1)
	done := make(chan struct{})
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		defer signal.Stop(signals)
		select {
		case s := <-signals:
			number, _ := s.(syscall.Signal)
			interrupt(signalled(number))
			time.Sleep(sameSignal)
		case <-done:
		}
	}()
	return func() {
		signal.Stop(pipes)
		close(done)
	}
}
