package embedded

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/platform/peer"
	"github.com/billet-sched/billet/internal/platform/wakeup"
)

// nats-server checks the peers that dial it, but makes a member of whatever answers at a route, and
// takes no dialer for routes. Any local user can listen on the port of a member that is down. So a
// member without authentication dials relays in its own process, which check who has answered.

const (
	// relayLogPeriod is how often a relay repeats a warning. NATS dials again every second.
	relayLogPeriod = time.Minute
	// acceptPause is the wait after a failure to accept, as when file descriptors have run out.
	acceptPause = 100 * time.Millisecond
)

// relay connects this server to one route, if both ends belong to this process's user or root.
type relay struct {
	route string
	// Each of the two warnings has a logger, so that one does not silence the other.
	downLog, refusedLog zerolog.Logger
}

// relayRoutes puts a relay in the place of each route. stop ends them all, and waits.
func relayRoutes(opts *server.Options, log zerolog.Logger) (stop func(), err error) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	stop = func() {
		cancel()
		running.Wait()
	}
	routes := slices.Clone(opts.Routes)
	for i, route := range routes {
		listener, err := listenApart(opts.Cluster.Host, routes)
		if err != nil {
			stop()
			return nil, fmt.Errorf("listen for the route to %s: %w", route.Host, err)
		}
		r := relay{
			route:      route.Host,
			downLog:    log.Sample(&zerolog.BurstSampler{Burst: 1, Period: relayLogPeriod}),
			refusedLog: log.Sample(&zerolog.BurstSampler{Burst: 1, Period: relayLogPeriod}),
		}
		running.Go(func() { r.run(ctx, listener) })
		opts.Routes[i] = &url.URL{Scheme: route.Scheme, Host: listener.Addr().String()}
	}
	return stop, nil
}

// listenApart listens on a free port, other than one that a member will want when it starts.
func listenApart(host string, routes []*url.URL) (net.Listener, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		return nil, err
	}
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	if slices.ContainsFunc(routes, func(route *url.URL) bool { return route.Port() == port }) {
		defer listener.Close()
		return listenApart(host, routes)
	}
	return listener, nil
}

func (r relay) run(ctx context.Context, listener net.Listener) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		<-ctx.Done()
		_ = listener.Close() // Nothing is buffered.
	})
	for {
		conn, err := listener.Accept()
		if err == nil {
			running.Go(func() { r.forward(ctx, conn) })
		} else if errors.Is(err, net.ErrClosed) || !wakeup.Sleep(ctx, acceptPause) {
			return
		}
	}
}

// forward passes no byte either way until both ends are checked. It returns when either end closes.
func (r relay) forward(ctx context.Context, near net.Conn) {
	defer near.Close()
	// The member would take whoever comes through the relay for this process's user.
	if peer.Check(near.LocalAddr(), near.RemoteAddr()) != nil {
		return
	}
	far, err := new(net.Dialer).DialContext(ctx, "tcp", r.route)
	if err != nil {
		r.downLog.Warn().Msgf("Error trying to connect to route: %v", err) // These are nats-server's words.
		return
	}
	closeBoth := func() { _ = errors.Join(near.Close(), far.Close()) } // A second Close fails.
	defer closeBoth()
	defer context.AfterFunc(ctx, closeBoth)()

	// A server's socket has an owner only once it is accepted, which the server's first bytes prove.
	answer := bufio.NewReader(far)
	silence := time.AfterFunc(handshakeSeconds*time.Second, closeBoth)
	_, err = answer.Peek(1)
	silence.Stop()
	if err != nil {
		return
	}
	if err := peer.Check(far.LocalAddr(), far.RemoteAddr()); err != nil {
		r.refusedLog.Warn().Msgf("refused the server at route %s, since a pool without authentication lets in only %s: %v; "+
			"to share the pool, see billet setup", r.route, peer.TrustedUsers(), err)
		return
	}
	// A copy that fails ends the connection, and NATS dials again.
	var back sync.WaitGroup
	defer back.Wait()
	back.Go(func() {
		_, _ = io.Copy(near, answer)
		closeBoth()
	})
	_, _ = io.Copy(far, near)
	// NATS drops a duplicate route at once. The socket stays open until the member has checked its owner.
	if errors.Join(far.(*net.TCPConn).CloseWrite(), far.SetReadDeadline(time.Now().Add(handshakeSeconds*time.Second))) != nil {
		closeBoth()
	}
}
