package command

import "syscall"

// badProgramErrors are this system's own errors for a malformed program.
var badProgramErrors = []syscall.Errno{syscall.ELIBBAD}
