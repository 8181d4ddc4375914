package peer

import (
	"net"
	"testing"
)

// connect returns both ends of a connection on loopback.
func connect(t *testing.T, host string) (client *net.TCPConn, server net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		t.Skipf("this machine has no address %s: %v", host, err)
	}
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	server, err = listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = conn.Close(), server.Close() })
	return conn.(*net.TCPConn), server
}

func TestOnlyAnOpenSocketHasAnOwner(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "::1"} {
		t.Run(host, func(t *testing.T) {
			client, server := connect(t, host)
			if err := Supported(host); err != nil {
				t.Error(err)
			}
			if owner, err := Owner(client.LocalAddr(), client.RemoteAddr()); err != nil || owner != Self() {
				t.Errorf("the server's end belongs to %v, %v", owner, err)
			}
			if err := client.CloseWrite(); err != nil {
				t.Fatal(err)
			}
			if err := Check(server.LocalAddr(), server.RemoteAddr()); err != nil {
				t.Errorf("a client that has finished writing is refused: %v", err)
			}
			client.Close()
			if Check(server.LocalAddr(), server.RemoteAddr()) == nil {
				t.Error("a client that has closed its socket is let in")
			}
		})
	}
	if Check(nil, nil) == nil {
		t.Error("a connection without addresses is let in")
	}
}

func TestAListenerIsNotTakenForThePeer(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	_, server := connect(t, "127.0.0.1")
	if Check(server.LocalAddr(), listener.Addr()) == nil {
		t.Error("a connection that does not exist is let in")
	}
}
