package cli

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"

	"github.com/creack/pty"
)

// onTerminal is the scripts' program "terminal COMMAND...". It runs the command on a
// terminal, and prints what that receives. For each SIGINT it types Ctrl-C there.
func onTerminal() {
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	cmd := exec.Command(os.Args[1], os.Args[2:]...)
	terminal, err := pty.Start(cmd)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	go func() {
		for range interrupts {
			_, _ = terminal.WriteString("\x03")
		}
	}()
	// The copy ends, on Linux with an error, when the command has closed the terminal.
	_, _ = io.Copy(os.Stdout, terminal)
	_ = cmd.Wait()
	fmt.Printf("exit code %d\n", cmd.ProcessState.ExitCode())
}
