// Package reexec lets a program start its own binary as a helper process, such as the
// supervisor. The helper's name is its argv[0].
package reexec

import (
	"errors"
	"log"
	"os"
)

// dispatched is set once, at the start of main. Without Dispatch, a helper would run the whole program again.
var dispatched bool

// Helper is the main function of a helper process.
type Helper func(args []string) error

// Dispatch runs the helper that argv[0] names, and exits. If it names none, Dispatch returns.
func Dispatch(helpers map[string]Helper) {
	dispatched = true
	name := os.Args[0]
	helper := helpers[name]
	if helper == nil {
		return
	}
	setProcessName(name)
	if err := helper(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

// Binary returns the file to execute for a helper. It fails unless Dispatch has been called.
func Binary() (string, error) {
	if !dispatched {
		return "", errors.New("this program cannot run tasks: its main or TestMain must call supervisor.Main first")
	}
	return ownBinary()
}
