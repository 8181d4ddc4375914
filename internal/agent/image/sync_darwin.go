package image

import "golang.org/x/sys/unix"

func syncFileSystem(string) error { return unix.Sync() }
