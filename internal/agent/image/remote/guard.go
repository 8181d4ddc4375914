package remote

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// stallTime is how long a registry may stay silent before it counts as away.
const stallTime = time.Minute

// newTransport uses the host's certificate authorities, and the proxy that the agent's variables name.
func newTransport(verify bool) *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.TLSClientConfig = &tls.Config{InsecureSkipVerify: !verify}
	t.MaxResponseHeaderBytes = 1 << 20
	// A request that is given up over HTTP/2 leaves its connection for the next.
	t.HTTP2 = &http.HTTP2Config{SendPingTimeout: 30 * time.Second}
	t.OnProxyConnectResponse = func(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
		if resp.StatusCode == http.StatusOK || isPassing(resp.StatusCode) {
			return nil
		}
		return refusal("this host's proxy answers " + statusText(resp.StatusCode))
	}
	return t
}

// isLoopback takes HOST or HOST:PORT.
func isLoopback(address string) bool {
	host := (&url.URL{Host: address}).Hostname()
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip.IsLoopback()
}

// guard carries every request for one repository, also those for tokens and those that were redirected.
// It refuses plain HTTP, gives up on a silent server, and turns what may pass into an Away.
type guard struct {
	next      http.RoundTripper
	stallTime time.Duration
	// insecure means that the operator has listed the registry, and local that it is on loopback.
	insecure, local bool

	mu      sync.Mutex
	secrets []string
}

func (g *guard) RoundTrip(req *http.Request) (*http.Response, error) {
	plainAllowed := g.insecure || g.local && isLoopback(req.URL.Host)
	if req.URL.Scheme != "https" && !plainAllowed {
		return nil, errPlainHTTP
	}
	_, credential, _ := strings.Cut(req.Header.Get("Authorization"), " ")
	g.hide(credential)

	ctx, cancel := context.WithCancelCause(req.Context())
	silence := time.AfterFunc(g.stallTime, func() { cancel(fmt.Errorf("it has sent nothing for %s", g.stallTime)) })
	resp, err := g.next.RoundTrip(req.WithContext(ctx))
	silence.Stop()
	if err != nil {
		defer cancel(nil)
		return nil, g.classify(cmp.Or(context.Cause(ctx), err))
	}
	resp.Body = &watchedBody{guard: g, body: resp.Body, ctx: ctx, cancel: cancel, silence: silence}
	if !isPassing(resp.StatusCode) {
		return resp, nil
	}
	defer resp.Body.Close()
	answer, ok := errors.AsType[*transport.Error](transport.CheckError(resp))
	if !ok {
		answer = &transport.Error{StatusCode: resp.StatusCode}
	}
	seconds, _ := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16)
	return nil, &Away{Reason: g.clean(answerText(answer)), RetryAfter: time.Duration(seconds) * time.Second}
}

// isPassing reports whether an HTTP status says that a later request may succeed.
func isPassing(status int) bool {
	if status == http.StatusNotImplemented || status == http.StatusHTTPVersionNotSupported {
		return false
	}
	return status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= 500
}

// classify takes a failure of the network. All but a few of those may pass.
func (g *guard) classify(err error) error {
	if refused, ok := errors.AsType[refusal](err); ok {
		return refused
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return refusal("there is no host named " + dns.Name)
	}
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return refusal("the registry's certificate is not trusted: " + bad.Err.Error())
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return errPlainHTTP
	}
	if _, ok := errors.AsType[*net.AddrError](err); ok {
		return refusal(err.Error())
	}
	// This is how crypto/tls reports that the server has turned the handshake down.
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" && !strings.Contains(op.Error(), "internal error") {
		return refusal("the registry refuses the connection: " + op.Err.Error())
	}
	return &Away{Reason: g.clean(err.Error())}
}

// hide keeps some secrets out of all later errors, since a registry may quote what it was sent.
func (g *guard) hide(secrets ...string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, secret := range secrets {
		if secret != "" && !slices.Contains(g.secrets, secret) {
			g.secrets = append(g.secrets, secret)
		}
	}
}

// watchedBody fails with an Away if it breaks off, or if a read takes too long.
type watchedBody struct {
	guard   *guard
	body    io.ReadCloser
	ctx     context.Context
	cancel  context.CancelCauseFunc
	silence *time.Timer
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.silence.Reset(b.guard.stallTime)
	n, err := b.body.Read(p)
	b.silence.Stop()
	if err != nil && err != io.EOF {
		err = &Away{Reason: b.guard.clean("a download broke off: " + cmp.Or(context.Cause(b.ctx), err).Error())}
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.body.Close()
}
