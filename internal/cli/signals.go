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

// leastCleanUp is the time that a command has to clean up, however soon a second signal comes.
// The timeout command, for one, signals its child and at once the child's process group.
const leastCleanUp = time.Second

// catchSignals turns the first signal into an interruption, so that a command can
// clean up. A second one ends the program.
func catchSignals(interrupt context.CancelCauseFunc) (stop func()) {
	// With this, a closed pipe gives a write error instead of ending the program.
	pipes := make(chan os.Signal, 1)
	signal.Notify(pipes, syscall.SIGPIPE)
	signals, done := make(chan os.Signal, 2), make(chan struct{})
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
			time.Sleep(leastCleanUp)
			signal.Stop(signals)
			if len(signals) > 0 {
				_ = syscall.Kill(os.Getpid(), number) // The signal is no longer caught, so it ends the program.
			}
		case <-done:
		}
	}()
	return func() {
		signal.Stop(pipes)
		close(done)
	}
}
