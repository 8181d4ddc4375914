// Package peer asks the kernel which user is at the other end of a TCP connection
// within this machine.
package peer

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/user"
	"strconv"
)

var (
	errNotOpen = errors.New("no process on this machine has the other end open")
	// errClosed is for a socket that the kernel still lists, and wrongly calls root's.
	errClosed = errors.New("the other end has been closed")
)

// User is a user id.
type User uint32

// Self is the user that this process runs as.
func Self() User { return User(os.Geteuid()) }

// Trusted reports whether u is this process's user or root.
func (u User) Trusted() bool { return u == Self() || u == 0 }

// String returns the user's name, or else the number.
func (u User) String() string {
	id := strconv.FormatUint(uint64(u), 10)
	if found, err := user.LookupId(id); err == nil {
		return found.Username
	}
	return id
}

// TrustedUsers names those who are Trusted, for a sentence.
func TrustedUsers() string {
	if Self() == 0 {
		return "root"
	}
	return fmt.Sprintf("user %s and root", Self())
}

// Owner returns the user who holds the remote end of the connection that has these addresses.
func Owner(local, remote net.Addr) (User, error) {
	here := addrPort(local)
	there := addrPort(remote)
	if !here.IsValid() || !there.IsValid() {
		return 0, errNotOpen
	}
	return socketOwner(there, here)
}

// addrPort writes IPv4 addresses in one way, whichever kind of socket uses them.
func addrPort(address net.Addr) netip.AddrPort {
	tcp, _ := address.(*net.TCPAddr)
	full := tcp.AddrPort()
	return netip.AddrPortFrom(full.Addr().Unmap(), full.Port())
}

// Check returns nil only if the remote end is known to be a Trusted user's.
func Check(local, remote net.Addr) error {
	owner, err := Owner(local, remote)
	if err != nil {
		return fmt.Errorf("the user behind the connection is not known: %w", err)
	}
	if !owner.Trusted() {
		return fmt.Errorf("the connection is from user %s", owner)
	}
	return nil
}

// Supported returns an error on a system where Check would refuse everyone. It tries
// a connection to itself on the given loopback host.
func Supported(host string) error {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		return err
	}
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := Check(conn.RemoteAddr(), conn.LocalAddr()); err != nil {
		return fmt.Errorf("this system does not tell local users' connections apart: %w", err)
	}
	return nil
}
