package embedded

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/billet-sched/billet/internal/platform/peer"
	"github.com/billet-sched/billet/internal/setup"
	"github.com/billet-sched/billet/pkg/bus"
)

// ErrExposed is Start's refusal to listen or take a route beyond loopback without authentication.
var ErrExposed = errors.New("without authentication, anyone who reaches it could run commands on the pool's hosts")

const (
	// handshakeSeconds allows for thousands of agents that connect at once.
	handshakeSeconds = 10
	// accountSync is how soon a member that was away learns of new and revoked accounts.
	accountSync = 15 * time.Second
)

// withSetup gives what the configuration leaves out the set-up's values.
func (c Config) withSetup() (Config, *setup.Member, error) {
	if c.Setup == "" {
		return c, nil, nil
	}
	m, err := setup.OpenMember(c.Setup, c.Cluster.Name)
	if err != nil {
		return c, nil, err
	}
	c.Listen = cmp.Or(c.Listen, m.Listen)
	c.Cluster.Name = ""
	if len(m.Routes) > 0 {
		c.Cluster.Name = m.Name
		c.Cluster.Listen = cmp.Or(c.Cluster.Listen, m.ClusterListen)
	}
	if len(c.Cluster.Routes) == 0 {
		c.Cluster.Routes = m.Routes
	}
	return c, m, nil
}

// exposed says what the server would do beyond loopback, as in "listen on 0.0.0.0", or returns "".
func exposed(opts *server.Options) string {
	for _, host := range []string{opts.Host, opts.Cluster.Host} {
		if beyondLoopback(host) {
			return "listen on " + host
		}
	}
	for _, route := range opts.Routes {
		if beyondLoopback(route.Hostname()) {
			return "take a route to " + route.Hostname()
		}
	}
	return ""
}

func beyondLoopback(host string) bool {
	return host != "" && host != "localhost" && !net.ParseIP(host).IsLoopback()
}

// checkAccount refuses a data directory that holds another account's streams. NATS would
// ignore them, and the pool would seem empty.
func checkAccount(dataDir string, m *setup.Member) error {
	own := server.DEFAULT_GLOBAL_ACCOUNT
	if m != nil {
		own = m.PoolAccount
	}
	accounts, _ := os.ReadDir(filepath.Join(dataDir, server.JetStreamStoreDir)) // A new directory has none.
	for _, account := range accounts {
		streams, _ := os.ReadDir(filepath.Join(dataDir, server.JetStreamStoreDir, account.Name(), "streams"))
		if account.Name() == own || len(streams) == 0 {
			continue
		}
		made := "without a set-up"
		if nkeys.IsValidPublicAccountKey(account.Name()) {
			made = "under a set-up that this server was not given"
		}
		return fmt.Errorf("data directory %s holds pools made %s: start the server as before, "+
			"or move them to a new directory with billet backup and billet restore", dataDir, made)
	}
	return nil
}

// secure demands TLS and the set-up's credentials of clients, and its certificates of peers.
func secure(opts *server.Options, m *setup.Member) error {
	clients, peers, err := m.TLS()
	if err != nil {
		return err
	}
	operator, err := jwt.DecodeOperatorClaims(m.Operator)
	if err != nil {
		return fmt.Errorf("read the set-up's operator: %w", err)
	}
	accounts, err := m.Accounts()
	if err != nil {
		return err
	}
	resolver, err := server.NewDirAccResolver(filepath.Join(opts.StoreDir, "accounts"), 0, accountSync, server.NoDelete)
	if err != nil {
		return fmt.Errorf("open the store of accounts: %w", err)
	}
	for id, account := range accounts {
		if held, _ := resolver.LoadAcc(id); held == account {
			continue
		}
		// Store keeps whichever is newer, so a stale copy of the set-up undoes no revocation.
		if err := resolver.Store(id, account); err != nil {
			resolver.Close()
			return fmt.Errorf("store the account %s: %w", id, err)
		}
	}
	opts.TrustedOperators = []*jwt.OperatorClaims{operator}
	opts.SystemAccount = m.SystemAccount
	opts.AccountResolver = resolver
	opts.TLSConfig = clients
	opts.TLSTimeout = handshakeSeconds
	opts.AuthTimeout = handshakeSeconds
	if len(opts.Routes) > 0 {
		opts.Cluster.TLSConfig = peers
		opts.Cluster.TLSTimeout = handshakeSeconds
	}
	return nil
}

// Login is how a worker in this process connects.
func (s *Server) Login() (bus.Login, error) {
	if s.member == nil {
		return bus.Access{Server: s.URL(), Alone: true}.Resolve()
	}
	login, err := bus.Access{Server: s.URL(), Creds: s.member.WorkerCredentials(), Alone: true}.Resolve()
	// The address that the server binds need not be one that its certificate names.
	login.Options = append(login.Options, func(o *nats.Options) error {
		if o.TLSConfig != nil {
			o.TLSConfig = o.TLSConfig.Clone()
			o.TLSConfig.ServerName = "localhost"
		}
		return nil
	})
	return login, err
}

// Warning says who can use a server that has no authentication. It is "" for one that has.
func (s *Server) Warning() string {
	switch {
	case s.member != nil:
		return ""
	case s.exposed:
		return "any local user, and anyone who reaches it over the network, can run commands through it"
	case s.insecure:
		return "any local user can run commands through it"
	}
	return "only " + peer.TrustedUsers() + " can run commands through it"
}
