package httpd

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/platform/peer"
	"github.com/billet-sched/billet/internal/text/textfile"
)

const minToken = 16

// guard refuses requests without the token, and those with an unknown Host header. The
// second check stops DNS rebinding, in which another site points its own name at this address.
type guard struct {
	names []string
	// token is a digest, so that the time of a comparison does not reveal its length. It is nil for none.
	token []byte
	// insecure shows the pages to other local users without a token.
	insecure bool
}

func newGuard(cfg Config, listensOn string) (guard, error) {
	machine, _ := os.Hostname() // Without a name, nobody uses it.
	g := guard{insecure: cfg.Insecure}
	for _, name := range append([]string{"localhost", machine, listensOn}, cfg.Names...) {
		if strings.Contains(name, "/") {
			return g, fmt.Errorf("--http-host %q: give the name alone, such as billet.example.org", name)
		}
		g.names = append(g.names, hostname(strings.TrimSpace(name)))
	}
	if cfg.TokenFile == "" {
		return g, nil
	}
	data, err := textfile.Read(cfg.TokenFile)
	if err != nil {
		return g, fmt.Errorf("--http-token-file: %w", err)
	}
	words := strings.Fields(string(data))
	if len(words) != 1 || len(words[0]) < minToken {
		return g, fmt.Errorf("--http-token-file: %s must hold one token of at least %d characters, without spaces", cfg.TokenFile, minToken)
	}
	if strings.ContainsRune(words[0], 0) {
		return g, fmt.Errorf("--http-token-file: save %s as UTF-8 text", cfg.TokenFile)
	}
	g.token = digest(words[0])
	return g, nil
}

func hostname(host string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
}

func digest(token string) []byte {
	sum := sha256.Sum256([]byte(token))
	return sum[:]
}

func (g guard) wrap(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch name := hostname(r.Host); {
		case !g.allowsHost(name):
			http.Error(w, fmt.Sprintf("this server does not answer to %q: if that is its name, add it with --http-host", name),
				http.StatusForbidden)
		case !g.authorized(r):
			w.Header().Set("WWW-Authenticate", `Basic realm="Billet: any user name, and the token as the password", charset="UTF-8"`)
			http.Error(w, "give the token from --http-token-file, as a password with any user name or as a bearer token",
				http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	}
}

// wrapPages keeps other local users from the pages, unless a token decides who sees them.
func (g guard) wrapPages(pages http.Handler) http.Handler {
	if g.token != nil || g.insecure {
		return pages
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
		remote, _ := netip.ParseAddrPort(r.RemoteAddr) // Check refuses the zero address.
		if err := peer.Check(local, net.TCPAddrFromAddrPort(remote)); err != nil {
			refusal := fmt.Sprintf("without a token, the dashboard is only for %s, and %v\n"+
				"to let others in, start the program with --http-token-file and give them the token", peer.TrustedUsers(), err)
			http.Error(w, refusal, http.StatusForbidden)
			return
		}
		pages.ServeHTTP(w, r)
	})
}

// allowsHost accepts any IP address, since only a name can be rebound.
func (g guard) allowsHost(name string) bool {
	_, err := netip.ParseAddr(name)
	return err == nil || name != "" && slices.Contains(g.names, name)
}

func (g guard) authorized(r *http.Request) bool {
	if g.token == nil {
		return true
	}
	_, given, _ := r.BasicAuth()
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		given = token
	}
	return subtle.ConstantTimeCompare(digest(given), g.token) == 1
}
