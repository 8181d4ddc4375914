package outputs

import (
	"os"
	"syscall"
)

func helperAttributes(bool) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func widenPipe(*os.File) {}
