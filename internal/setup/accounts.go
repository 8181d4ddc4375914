package setup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/text/textfile"
	"github.com/billet-sched/billet/pkg/bus"
)

// The pools' streams and workers share one account. Every host and every client has
// an account of its own, because permissions do not govern reply subjects, on which
// the server publishes for the caller. There, a reply can reach only what the
// account imports. Only the operator's key can sign an account, so the exports can
// be open and never change.
//
// A sender's account confines the subject in its Nats-Trace-Dest header too. The streams
// refuse the headers that would remove or schedule messages.

func systemAccount(id string) *jwt.AccountClaims {
	account := jwt.NewAccountClaims(id)
	account.Name = "system"
	return account
}

func poolAccount(id string) *jwt.AccountClaims {
	account := jwt.NewAccountClaims(id)
	account.Name = "billet"
	account.Limits.JetStreamLimits = jwt.JetStreamLimits{
		MemoryStorage: jwt.NoLimit, DiskStorage: jwt.NoLimit, Streams: jwt.NoLimit, Consumer: jwt.NoLimit,
	}
	for _, role := range []bus.Role{bus.HostRole, bus.SubmitterRole} {
		sends, receives := subjectsOf(role, "*", "*")
		for kind, subjects := range map[jwt.ExportType][]string{jwt.Service: sends, jwt.Stream: receives} {
			for _, subject := range subjects {
				// A bucket's name holds the pool's, and a wildcard is a whole token.
				if strings.HasPrefix(subject, "$KV.") {
					subject = "$KV.*." + strings.SplitN(subject, ".", 3)[2]
				}
				account.Exports.Add(&jwt.Export{Subject: jwt.Subject(subject), Type: kind})
			}
		}
	}
	return account
}

// subjectsOf lists all that a host or a client may send to a pool and receive from it.
func subjectsOf(role bus.Role, name string, pool bus.Pool) (sends, receives []string) {
	if role == bus.HostRole {
		return []string{pool.Heartbeat(name), pool.Report(name), pool.Chunk(name, "*")}, []string{pool.Orders(name), pool.Output(name)}
	}
	sends = []string{pool.Query(name, "*")}
	if role == bus.SubmitterRole {
		sends = append(sends, pool.Submit(name), pool.Control(name))
	}
	return sends, []string{pool.Event("*", "*"), pool.Activity("*")}
}

// restrictedAccount returns a holder's account, and permissions that say the same. They add
// no protection, but turn silence into an error.
func (s *Setup) restrictedAccount(id string, g bus.Grant) (*jwt.AccountClaims, jwt.Permissions) {
	account := jwt.NewAccountClaims(id)
	account.Name = string(g.Role) + " " + g.Name
	account.Limits.LeafNodeConn = 0
	permissions := jwt.Permissions{Sub: jwt.Permission{Allow: []string{"_INBOX.>"}}}
	for _, pool := range g.Pools {
		sends, receives := subjectsOf(g.Role, g.Name, bus.Pool(pool))
		for _, subject := range sends {
			account.Imports.Add(&jwt.Import{Account: s.poolAccount, Subject: jwt.Subject(subject), Type: jwt.Service})
			permissions.Pub.Allow = append(permissions.Pub.Allow, subject)
		}
		for _, subject := range receives {
			account.Imports.Add(&jwt.Import{Account: s.poolAccount, Subject: jwt.Subject(subject), Type: jwt.Stream})
			if feed, _, found := strings.Cut(subject, ".*"); found {
				subject = feed + ".>"
			}
			permissions.Sub.Allow = append(permissions.Sub.Allow, subject)
		}
	}
	return account, permissions
}

// credentials returns the file and the JWT of a new user. NATS's tools read the
// file's first two blocks and pass over the CA that follows.
func (s *Setup) credentials(account nkeys.KeyPair, g bus.Grant, permissions jwt.Permissions) (file []byte, token string, err error) {
	key := newKey(nkeys.CreateUser)
	user := jwt.NewUserClaims(public(key))
	user.Name = g.Name
	user.Permissions = permissions
	if g.Role != "" {
		g.Servers = s.urls()
		user.Tags = naming.Tags{Role: string(g.Role), Pools: g.Pools, Servers: g.Servers, Administrators: g.Administrators}.List()
	}
	token, err = user.Encode(account)
	if err != nil {
		return nil, "", err
	}
	file, err = jwt.FormatUserConfig(token, seed(key))
	return slices.Concat(file, []byte("\n"), s.ca), token, err
}

// saveAccount signs an account and appends it to the list of accounts, and to those of
// the servers whose directories are still here. A list is the body of a map in
// nats-server's configuration, where a later line replaces an earlier one.
func (s *Setup) saveAccount(account *jwt.AccountClaims) (string, error) {
	token, err := account.Encode(s.operator)
	if err != nil {
		return "", fmt.Errorf("sign the account of %s: %w", account.Name, err)
	}
	line := fmt.Appendf(nil, "%s: %q\n", account.Subject, token)
	if err := write(s.path(accountsFile), os.O_APPEND, line); err != nil {
		return "", err
	}
	for _, dir := range s.ServerDirs() {
		if err := write(filepath.Join(dir, memberAccounts), os.O_APPEND, line); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
	}
	return token, nil
}

// readAccounts returns the latest JWT of each account in a list.
func readAccounts(path string) (map[string]string, error) {
	data, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	accounts := map[string]string{}
	number := 0
	for line := range strings.Lines(string(data)) {
		number++
		id, token, _ := strings.Cut(line, ":")
		token = strings.Trim(token, " \"\r\n")
		if !nkeys.IsValidPublicAccountKey(id) || strings.Count(token, ".") != 2 {
			return nil, fmt.Errorf("%s:%d: the line is not an account's key and JWT", path, number)
		}
		accounts[id] = token
	}
	return accounts, nil
}
