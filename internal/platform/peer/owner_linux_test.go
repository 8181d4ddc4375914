package peer

import (
	"net"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/tests/need"
)

func TestBothWaysOfAskingAgree(t *testing.T) {
	need.Root(t)
	const other = 65534
	for name, c := range map[string]struct{ listen, dial string }{
		"IPv4":                     {"127.0.0.1", "127.0.0.1"},
		"IPv6":                     {"::1", "::1"},
		"IPv4 from an IPv6 socket": {"127.0.0.1", "::ffff:127.0.0.1"},
	} {
		t.Run(name, func(t *testing.T) {
			listener, err := net.Listen("tcp", net.JoinHostPort(c.listen, "0"))
			if err != nil {
				t.Skipf("this machine has no address %s: %v", c.listen, err)
			}
			defer listener.Close()
			client := dialAs(t, other, netip.MustParseAddr(c.dial), listener.Addr().(*net.TCPAddr).Port)
			server, err := listener.Accept()
			if err != nil {
				t.Fatal(err)
			}
			defer server.Close()
			from, to := addrPort(server.RemoteAddr()), addrPort(server.LocalAddr())
			ways := map[string]func(from, to netip.AddrPort) (User, error){"netlink": ownerByNetlink, "/proc": ownerByProc}
			if _, err := ownerByNetlink(to, from); err != nil {
				need.Lacks(t, "a kernel with tcp_diag: "+err.Error())
			}
			for way, ask := range ways {
				if owner, err := ask(from, to); owner != other || err != nil {
					t.Errorf("%s gives %d, %v", way, owner, err)
				}
			}
			if Check(server.LocalAddr(), server.RemoteAddr()) == nil {
				t.Error("another user is let in")
			}
			client.Close()
			for way, ask := range ways {
				if owner, err := ask(from, to); err == nil {
					t.Errorf("%s gives a closed socket to user %d", way, owner)
				}
			}
		})
	}
}

// dialAs connects a socket that belongs to another user.
func dialAs(t *testing.T, uid int, ip netip.Addr, port int) *os.File {
	t.Helper()
	family, address := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: ip.As16(), Port: port})
	if ip.Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Addr: ip.As4(), Port: port}
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Skipf("this machine has no socket for %s: %v", ip, err)
	}
	socket := os.NewFile(uintptr(fd), "socket")
	t.Cleanup(func() { _ = socket.Close() })
	if err := socket.Chown(uid, uid); err != nil {
		t.Fatal(err)
	}
	if err := unix.Connect(fd, address); err != nil {
		t.Fatal(err)
	}
	return socket
}
