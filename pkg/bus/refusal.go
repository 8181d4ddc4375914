package bus

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/platform/peer"
)

// Explain returns err with its remedy if it is a refusal that trying again cannot
// fix, and otherwise nil.
func Explain(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	alert, _ := errors.AsType[*net.OpError](err)
	file, _ := errors.AsType[*fs.PathError](err)
	switch {
	case errors.Is(err, nats.ErrAuthRevoked), errors.Is(err, nats.ErrAuthExpired), errors.Is(err, nats.ErrAccountAuthExpired):
		return fmt.Errorf("the credentials are no longer valid: %w", err)
	case errors.Is(err, nats.ErrAuthorization), errors.Is(err, nats.ErrNkeysNotSupported):
		return fmt.Errorf("the server wants other credentials (see --creds); "+
			"these are missing, wrong, revoked or not yet pushed to it: %w", err)
	case file != nil && (errors.Is(file, fs.ErrNotExist) || errors.Is(file, fs.ErrPermission)):
		// Each connection reads its files afresh, and revoking removes the set-up's copy.
		return fmt.Errorf("a credentials or certificate file cannot be read, as when it has been revoked: %w", err)
	case untrusted:
		return fmt.Errorf("the server's certificate is not trusted (see --creds and --tlsca): %w", err)
	case errors.Is(err, nats.ErrSecureConnWanted):
		return fmt.Errorf("the server has no TLS, so it is not the one that these settings are for: %w", err)
	case alert != nil && alert.Op == "remote error":
		return fmt.Errorf("the server refuses the TLS connection (see --tlscert and --tlskey): %w", err)
	}
	return nil
}

// explainOtherUser explains a refusal by another user's server on this machine. NATS
// does not say whether it was for the credentials or for the user.
func explainOtherUser(owner peer.User, err error) error {
	return fmt.Errorf("the server belongs to user %s and refuses user %s: %w\n"+
		"a pool without authentication lets in only its own user and root: start your own with billet dev --listen 127.0.0.1:0, "+
		"or ask for credentials from billet setup; if the server has authentication, check --creds",
		owner, peer.Self(), err)
}

// closeWhenRefused ends a host's or a worker's connection, which would otherwise
// go on unheard for ever. LastError then says why. The library does the same for
// credentials that are refused twice.
func closeWhenRefused(o *nats.Options) error {
	o.AsyncErrorCB = func(nc *nats.Conn, _ *nats.Subscription, err error) {
		if !errors.Is(err, nats.ErrPermissionViolation) {
			return
		}
		// Billet does without the system's and the discovery subjects.
		optional := strings.Contains(err.Error(), `"$SYS.`) || strings.Contains(err.Error(), `"$SRV.`)
		if !optional {
			nc.Close()
		}
	}
	// Callbacks run one at a time. Every server must refuse twice, since only one may have a bad certificate.
	refusals := 0
	o.ReconnectedCB = func(*nats.Conn) { refusals = 0 }
	o.ReconnectErrCB = func(nc *nats.Conn, err error) {
		refusals++
		if Explain(err) == nil {
			refusals = 0
		}
		if refusals >= 2*len(nc.Servers()) {
			nc.Close()
		}
	}
	return nil
}
