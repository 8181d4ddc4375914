package reexec

import "os"

func ownBinary() (string, error) { return os.Executable() }

func setProcessName(string) {}
