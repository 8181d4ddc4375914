package supervisor

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
)

const (
	socketName = "socket"
	// maxSocketPath is what fits in sun_path on macOS. Linux allows four more bytes.
	maxSocketPath = 103
)

// withSocketPath calls use with a path to dir's socket that is short enough to
// bind or dial. A long one is reached through a link that lasts for the call,
// so the socket itself stays where no cleaner of /tmp can remove it.
func withSocketPath(dir string, use func(*net.UnixAddr) error) error {
	path := filepath.Join(dir, socketName)
	if len(path) > maxSocketPath {
		tmp, err := os.MkdirTemp("/tmp", "billet")
		if err != nil {
			return err
		}
		defer os.RemoveAll(tmp)
		link := filepath.Join(tmp, "d")
		if err := os.Symlink(dir, link); err != nil {
			return err
		}
		path = filepath.Join(link, socketName)
	}
	return use(&net.UnixAddr{Net: "unix", Name: path})
}

// listen replaces dir's socket, and returns the new one as a file to hand to a child.
func listen(dir string) (socket *os.File, err error) {
	if err := os.Remove(filepath.Join(dir, socketName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	err = withSocketPath(dir, func(addr *net.UnixAddr) error {
		listener, err := net.ListenUnix("unix", addr)
		if err != nil {
			return err
		}
		listener.SetUnlinkOnClose(false)
		defer listener.Close()
		socket, err = listener.File()
		return err
	})
	return socket, err
}

func dial(dir string) (conn *net.UnixConn, err error) {
	err = withSocketPath(dir, func(addr *net.UnixAddr) (err error) {
		conn, err = net.DialUnix("unix", nil, addr)
		return err
	})
	return conn, err
}
