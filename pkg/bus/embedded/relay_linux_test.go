package embedded

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/need"
	"github.com/billet-sched/billet/tests/nettest"
)

func TestARelayIsNoWayInForAnotherUser(t *testing.T) {
	t.Parallel()
	need.Root(t)
	far := member(t, "far", nettest.ClosedPort(t))
	opts := &server.Options{
		Cluster: server.ClusterOpts{Host: "127.0.0.1"},
		Routes:  []*url.URL{{Host: fmt.Sprint(far.nats.ClusterAddr())}},
	}
	stop, err := relayRoutes(opts, zerolog.Nop())
	expect.NoError(t, err)
	defer stop()

	greeting := func(user int) (string, error) {
		dialer := net.Dialer{Control: func(_, _ string, socket syscall.RawConn) error {
			var chownErr error
			err := socket.Control(func(fd uintptr) { chownErr = syscall.Fchown(int(fd), user, user) })
			return errors.Join(err, chownErr)
		}}
		conn, err := dialer.Dial("tcp", opts.Routes[0].Host)
		expect.NoError(t, err)
		defer conn.Close()
		expect.NoError(t, conn.SetDeadline(time.Now().Add(expect.Timeout)))
		return bufio.NewReader(conn).ReadString('\n')
	}
	expect.Eventually(t, func() error {
		line, err := greeting(0)
		return expect.That(strings.HasPrefix(line, "INFO "), "root gets %q and %v", line, err)
	})
	if line, err := greeting(61002); line != "" || !errors.Is(err, io.EOF) {
		t.Errorf("another user gets %q and %v", line, err)
	}
}
