package transport

import (
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
)

// RequiresTLS reports whether a connection with these options refuses a server without TLS.
// As in nats.go, one URL with a TLS scheme asks for it on all.
func RequiresTLS(o *nats.Options) bool {
	return o.Secure || slices.ContainsFunc(o.Servers, func(url string) bool {
		return strings.HasPrefix(url, "tls://") || strings.HasPrefix(url, "wss://")
	})
}
