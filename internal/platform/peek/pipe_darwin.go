package peek

import "os"

// FIONREAD is the ioctl that counts the unread bytes of a pipe or a socket.
const FIONREAD = 0x4004667f

// openPipe returns nil, since only Linux can peek at a pipe.
func openPipe(*os.File) source { return nil }

// GrowPipe does nothing, since a pipe's size is fixed here.
func GrowPipe(int) error { return nil }
