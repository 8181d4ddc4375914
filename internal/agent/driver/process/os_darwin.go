package process

import "syscall"

// adoptOrphans has nothing to do, since launchd reaps every orphan.
func adoptOrphans() error { return nil }

func taskAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
