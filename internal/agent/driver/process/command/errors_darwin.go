package command

import "syscall"

// badProgramErrors are this system's own errors for a malformed program.
var badProgramErrors = []syscall.Errno{syscall.EBADARCH, syscall.EBADEXEC, syscall.EBADMACHO, syscall.ESHLIBVERS}
