package harness

import (
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/billet-sched/billet/tests/expect"
)

// Proxy forwards TCP connections to one address. While it is cut, the connections stay open
// and nothing passes, as when a cable is pulled.
type Proxy struct {
	URL string

	// passing is a closed channel while traffic may pass.
	passing atomic.Pointer[chan struct{}]
	// allowance, while it is above zero, is how many more bytes may pass before the proxy is cut.
	allowance atomic.Int64
	testEnded <-chan struct{}
	running   sync.WaitGroup
}

// StartProxy returns a proxy to the cluster's server.
func (c *Cluster) StartProxy() *Proxy {
	c.T.Helper()
	return c.StartProxyTo(strings.TrimPrefix(c.URL, "nats://"))
}

// StartProxyTo returns a proxy to an address.
func (c *Cluster) StartProxyTo(address string) *Proxy {
	c.T.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(c.T, err)
	p := &Proxy{URL: "nats://" + listener.Addr().String(), testEnded: c.T.Context().Done()}
	passing := make(chan struct{})
	close(passing)
	p.passing.Store(&passing)
	p.running.Go(func() { p.serve(listener, address) })
	c.T.Cleanup(func() {
		listener.Close()
		p.running.Wait()
	})
	return p
}

// Cut holds back all traffic until Restore.
func (p *Proxy) Cut() { p.passing.Store(new(make(chan struct{}))) }

// CutAfter has the proxy cut once it has passed about so many more bytes, in both directions together.
func (p *Proxy) CutAfter(bytes int64) { p.allowance.Store(bytes) }

// IsCut reports whether traffic is held back.
func (p *Proxy) IsCut() bool {
	select {
	case <-*p.passing.Load():
		return false
	default:
		return true
	}
}

// Restore undoes Cut.
func (p *Proxy) Restore() { close(*p.passing.Load()) }

// serve closes every connection once the listener is closed.
func (p *Proxy) serve(listener net.Listener, address string) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", address)
		if err != nil {
			client.Close()
			continue
		}
		defer client.Close()
		defer server.Close()
		p.running.Go(func() { p.forward(server, client) })
		p.running.Go(func() { p.forward(client, server) })
	}
}

func (p *Proxy) forward(to, from net.Conn) {
	_, _ = io.Copy(proxyWriter{to, p}, from) // Either side may hang up.
	// The other side must not learn of a hang-up across a cut.
	p.awaitPassing()
	to.Close()
}

// awaitPassing returns false if the test ends first.
func (p *Proxy) awaitPassing() bool {
	select {
	case <-*p.passing.Load():
		return true
	case <-p.testEnded:
		return false
	}
}

// proxyWriter blocks while its proxy is cut.
type proxyWriter struct {
	to    io.Writer
	proxy *Proxy
}

func (w proxyWriter) Write(data []byte) (int, error) {
	size := int64(len(data))
	if left := w.proxy.allowance.Add(-size); left <= 0 && left+size > 0 {
		w.proxy.Cut()
	}
	if !w.proxy.awaitPassing() {
		return 0, net.ErrClosed
	}
	return w.to.Write(data)
}
