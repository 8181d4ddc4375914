// Package expect has the checks and waits that all suites under tests share.
package expect

import (
	"fmt"
	"testing"
	"time"
)

// Timeout bounds every wait. It only ends a test that hangs, so it is far longer than
// anything takes.
const Timeout = slowdown * time.Minute

// NoError ends the test if err is not nil.
func NoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// That returns nil if ok, and otherwise an error that says what is wrong.
func That(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Eventually waits until check returns nil. After Timeout, it ends the test with the last error.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	Within(t, Timeout, check)
}

// Within is Eventually with another timeout.
func Within(t testing.TB, timeout time.Duration, check func() error) {
	t.Helper()
	if err := poll(timeout, check); err != nil {
		t.Fatalf("still, after %s: %v", timeout, err)
	}
}

// Poll is Eventually for code that must not end the test. It returns the last error.
func Poll(check func() error) error { return poll(Timeout, check) }

func poll(timeout time.Duration, check func() error) error {
	deadline := time.Now().Add(timeout)
	pause := 2 * time.Millisecond
	for {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
		pause = min(2*pause, 50*time.Millisecond)
	}
}
