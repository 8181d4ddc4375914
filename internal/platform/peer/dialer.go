package peer

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go"
)

// ServerUserVariable names one more user whose servers are trusted.
const ServerUserVariable = "BILLET_SERVER_USER"

// packagedServerUser is the account under which distributions run nats-server.
const packagedServerUser = "nats"

// ErrUntrusted marks the refusal of a server that belongs to another user of this machine.
var ErrUntrusted = errors.New("use billet setup or TLS, or set " + ServerUserVariable + " to that user if you trust them")

// Dialer dials NATS servers without TLS, and checks who runs those on this machine. Any local
// user can listen on a free port, and nothing else shows whose server has answered.
//
// It never moves from one local user's server to that of another who is not trusted.
type Dialer struct {
	net.Dialer
	// Risk says what an untrusted server could do, as in "read the password". Unless it is
	// empty, such a server is refused.
	Risk string

	mu sync.Mutex
	// owners has the users of the local servers that were accepted, and untrusted the one
	// among them who is not trusted, if any.
	owners    []User
	untrusted *User
}

// Dial implements nats.CustomDialer.
func (d *Dialer) Dial(network, address string) (net.Conn, error) {
	conn, err := d.Dialer.Dial(network, address)
	if err != nil {
		return nil, err
	}
	local := addrPort(conn.LocalAddr()).Addr()
	remote := addrPort(conn.RemoteAddr()).Addr()
	if !remote.IsLoopback() && remote != local {
		return conn, nil
	}
	return &checkedConn{Conn: conn, check: sync.OnceValue(func() error { return d.check(conn) })}, nil
}

func (d *Dialer) check(conn net.Conn) error {
	owner, err := Owner(conn.LocalAddr(), conn.RemoteAddr())
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case errors.Is(err, errClosed) && (d.Risk != "" || len(d.owners) > 0):
		return fmt.Errorf("find the user of the server at %s: %w", conn.RemoteAddr(), err)
	case err != nil:
		// The port is forwarded, as to a container, or the system cannot tell.
		return nil
	case slices.Contains(d.owners, owner):
		return nil
	case trustedServer(owner):
	case d.Risk != "":
		return refusal(conn.RemoteAddr().String(), owner, d.Risk)
	case len(d.owners) > 0:
		return refusal(conn.RemoteAddr().String(), owner, "pose as the server of user "+d.owners[0].String())
	default:
		d.untrusted = &owner
	}
	d.owners = append(d.owners, owner)
	return nil
}

// ServerOwner returns the user of the first server on this machine that was accepted.
func (d *Dialer) ServerOwner() (User, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.owners) == 0 {
		return 0, false
	}
	return d.owners[0], true
}

// CheckSecret returns an error if the secret, as in "the env", would go to an untrusted server.
func CheckSecret(nc *nats.Conn, secret string) error {
	d, ok := nc.Opts.CustomDialer.(*Dialer)
	if !ok {
		return nil
	}
	d.mu.Lock()
	untrusted := d.untrusted
	d.mu.Unlock()
	if untrusted == nil {
		return nil
	}
	return refusal(nc.ConnectedAddr(), *untrusted, "read "+secret)
}

func trustedServer(owner User) bool {
	if owner.Trusted() {
		return true
	}
	name := owner.String()
	named := os.Getenv(ServerUserVariable)
	return name == packagedServerUser || named == name || named == strconv.FormatUint(uint64(owner), 10)
}

func refusal(address string, owner User, risk string) error {
	return fmt.Errorf("the server at %s belongs to user %s, who could %s: %w", address, owner, risk, ErrUntrusted)
}

// checkedConn withholds what it reads unless check passes. A server's socket has an
// owner only once it is accepted, which the server's first bytes prove.
type checkedConn struct {
	net.Conn
	check func() error
}

func (c *checkedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n == 0 {
		return 0, err
	}
	if refusal := c.check(); refusal != nil {
		return 0, refusal
	}
	return n, err
}
