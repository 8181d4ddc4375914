// Package httpd owns the programs' HTTP listener: its flags, who may use it, and
// the routes for metrics, health and readiness.
package httpd

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/spf13/pflag"
)

// Config says where to listen, and who may ask.
type Config struct {
	// Address is HOST:PORT. An empty host is loopback, and an empty address no listener.
	Address string
	// TokenFile holds the token that requests must carry. An address beyond loopback needs one.
	TokenFile string
	// Names are accepted in the Host header, beside addresses, localhost and this machine's name.
	Names []string
	// Insecure shows the pages to every local user when there is no token. Otherwise
	// only this process's user and root see them.
	Insecure bool
}

// Flags registers the flags that fill c. Their help says what is served.
func (c *Config) Flags(set *pflag.FlagSet, serves string) {
	set.StringVar(&c.Address, "http", "", "`HOST:PORT` for "+serves)
	set.StringVar(&c.TokenFile, "http-token-file", "",
		"`file` with the token that --http asks for; required beyond loopback, and for other users to see a dashboard")
	set.StringSliceVar(&c.Names, "http-host", nil, "another `name` that --http is reached by, such as a proxy's; repeat for more")
}

// Routes is what a Server serves.
type Routes struct {
	Metrics http.Handler
	// Ready says why the program cannot do its job now.
	Ready func() error
}

// Server is a listener. A nil one, which stands for none, can be served and closed.
type Server struct {
	listener net.Listener
	guard    guard
	guarded  http.ServeMux
	http     http.Server
}

// Check reports the faults that Listen would always refuse. A failed DNS lookup is not one.
func (c Config) Check() error {
	_, _, err := c.resolve()
	if _, unknownName := errors.AsType[*net.DNSError](err); unknownName {
		return nil
	}
	return err
}

// resolve returns no address if there is to be no listener.
func (c Config) resolve() (*net.TCPAddr, guard, error) {
	if c.Address == "" {
		if c.TokenFile != "" || len(c.Names) > 0 {
			return nil, guard{}, errors.New("--http-token-file and --http-host need --http")
		}
		return nil, guard{}, nil
	}
	host, port, err := net.SplitHostPort(c.Address)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return nil, guard{}, fmt.Errorf("--http %q: use HOST:PORT, such as 127.0.0.1:4280", c.Address)
	}
	address, err := net.ResolveTCPAddr("tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
	if err != nil {
		return nil, guard{}, fmt.Errorf("--http: %w", err)
	}
	if !address.IP.IsLoopback() && c.TokenFile == "" {
		return nil, guard{}, fmt.Errorf("--http %s is not loopback, so it needs --http-token-file; "+
			"make one, as the user that this program runs as, with: (umask 077; openssl rand -hex 32 > token)", c.Address)
	}
	g, err := newGuard(c, host)
	return address, g, err
}

// Listen binds the address, so that a program fails before it has begun its work.
// Without an address it returns nil.
func Listen(cfg Config) (*Server, error) {
	address, g, err := cfg.resolve()
	if address == nil || err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--http: %w", err)
	}
	return &Server{listener: listener, guard: g, http: http.Server{ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}}, nil
}

// URL is where a browser on this machine finds the server.
func (s *Server) URL() string {
	address := *s.listener.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	return "http://" + address.String() + "/"
}

// HasToken reports whether requests must carry one.
func (s *Server) HasToken() bool { return s != nil && s.guard.token != nil }

// Serve answers requests in the background until Close.
func (s *Server) Serve(routes Routes) {
	if s == nil {
		return
	}
	s.guarded.Handle("GET /metrics", routes.Metrics)
	// Probes need neither a known Host header nor the token: they reveal nothing of the pool's work.
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", probe(func() error { return nil }))
	mux.Handle("GET /readyz", probe(routes.Ready))
	mux.Handle("/", s.guard.wrap(&s.guarded))
	s.http.Handler = mux
	go s.http.Serve(s.listener) //nolint:errcheck // It retries temporary errors, and ends with Close.
}

// AddPages gives every other path to pages. It may follow Serve, so that probes are
// answered during a long start.
func (s *Server) AddPages(pages http.Handler) {
	if s != nil {
		s.guarded.Handle("GET /", s.guard.wrapPages(pages))
	}
}

// Close drops the listener and every connection.
func (s *Server) Close() {
	if s != nil {
		// Either may have been closed already.
		_ = s.http.Close()
		_ = s.listener.Close()
	}
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n") // The prober has left.
	}
}
