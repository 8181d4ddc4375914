package peer

import (
	"net"
	"sync"
)

// CheckServer returns a connection that fails unless check accepts the owner of the server that was dialled.
// check is given an error if the kernel knows no owner.
func CheckServer(conn net.Conn, check func(User, error) error) net.Conn {
	return &checkedConn{Conn: conn, check: sync.OnceValue(func() error { return check(Owner(conn.LocalAddr(), conn.RemoteAddr())) })}
}

// checkedConn withholds what it reads unless check passes. A server's socket has an
// owner only once it is accepted, which the server's first bytes prove.
type checkedConn struct {
	net.Conn
	check func() error
}

func (c *checkedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		if refusal := c.check(); refusal != nil {
			return 0, refusal
		}
	}
	return n, err
}
