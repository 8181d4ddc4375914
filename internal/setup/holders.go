package setup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/billet-sched/billet/internal/platform/dirlock"
	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/text/textfile"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// folder is the directory for a holder's files, in which names are unique. Submitters and readers
// share one, because both are clients and would own the same tasks if they shared a name.
func (h Holder) folder() string {
	if h.Role == bus.SubmitterRole || h.Role == bus.ReaderRole {
		return "clients"
	}
	return string(h.Role) + "s"
}

func (h Holder) validate() error {
	switch h.Role {
	case bus.HostRole, bus.WorkerRole:
		return api.CheckHostID(h.Name)
	case bus.SubmitterRole, bus.ReaderRole:
		return api.CheckClient(h.Name)
	}
	return fmt.Errorf("unknown role %q: use host, submitter, reader or worker", h.Role)
}

// Credentials is the file that Add writes for a holder.
func (s *Setup) Credentials(h Holder) string {
	for _, m := range s.members {
		if h == (Holder{bus.WorkerRole, m.Name}) {
			return filepath.Join(s.memberDir(m), memberCreds)
		}
	}
	return filepath.Join(s.dir, h.folder(), url.PathEscape(h.Name)+".creds")
}

// issuedJWTPath is the set-up's copy of a holder's JWT, which is no secret. Revoke needs it
// after the credentials file has been given away.
func (s *Setup) issuedJWTPath(h Holder) string {
	return filepath.Join(s.dir, "authority", h.folder(), url.PathEscape(h.Name)+".jwt")
}

// Add writes credentials for the given pools, or the set-up's, and returns the
// accounts that the servers must be told of. It checks every holder first.
func (s *Setup) Add(holders []Holder, pools []string) (accounts []string, err error) {
	if len(pools) == 0 {
		pools = s.Pools
	}
	lock, err := dirlock.Acquire(s.path("authority"))
	if err != nil {
		return nil, errBusy
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	faults := []error{checkPools(pools)}
	seen := map[string]bool{}
	for _, h := range holders {
		faults = append(faults, s.checkNew(h))
		if seen[s.issuedJWTPath(h)] {
			faults = append(faults, fmt.Errorf("%s is named twice", h.Name))
		}
		seen[s.issuedJWTPath(h)] = true
	}
	if err := errors.Join(faults...); err != nil {
		return nil, err
	}
	for _, h := range holders {
		account, err := s.add(h, pools)
		if err != nil {
			return nil, fmt.Errorf("add the %s %s: %w", h.Role, h.Name, err)
		}
		if account != "" {
			accounts = append(accounts, account)
		}
	}
	return accounts, nil
}

var errBusy = errors.New("another command is changing the set-up; try again when it has ended")

func (s *Setup) checkNew(h Holder) error {
	if err := h.validate(); err != nil {
		return err
	}
	if h.Role == bus.ReaderRole && slices.Contains(s.Administrators, h.Name) {
		return fmt.Errorf("%s is an administrator, and so cannot be a reader", h.Name)
	}
	for _, path := range []string{s.issuedJWTPath(h), s.Credentials(h)} {
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s has credentials already: revoke them first", h.Name)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (s *Setup) add(h Holder, pools []string) (account string, err error) {
	grant := bus.Grant{Role: h.Role, Name: h.Name, Pools: pools}
	signer := s.pool
	var permissions jwt.Permissions
	if h.Role == bus.WorkerRole {
		grant.Administrators = s.Administrators
	} else {
		// The account's key signs one user and is not stored.
		signer = newKey(nkeys.CreateAccount)
		var claims *jwt.AccountClaims
		claims, permissions = s.restrictedAccount(public(signer), grant)
		account, err = s.saveAccount(claims)
		if err != nil {
			return "", err
		}
	}
	file, token, err := s.credentials(signer, grant, permissions)
	if err != nil {
		return "", err
	}
	// The JWT is saved first, so that credentials which exist can always be revoked.
	if err := create(s.issuedJWTPath(h), []byte(token)); err != nil {
		return "", err
	}
	return account, create(s.Credentials(h), file)
}

// Revoke withdraws credentials and frees their names. It returns the accounts that
// the servers must be told of.
func (s *Setup) Revoke(ctx context.Context, holders []Holder) (accounts []string, err error) {
	lock, err := dirlock.Acquire(s.path("authority"))
	if err != nil {
		return nil, errBusy
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	known, err := readAccounts(s.path(accountsFile))
	if err != nil {
		return nil, err
	}
	changed := map[string]*jwt.AccountClaims{}
	for _, h := range holders {
		user, err := s.issuedClaims(h)
		if err != nil {
			return nil, err
		}
		if changed[user.Issuer] == nil {
			changed[user.Issuer], err = jwt.DecodeAccountClaims(known[user.Issuer])
			if err != nil {
				return nil, fmt.Errorf("read the account of %s: %w", h.Name, err)
			}
		}
		changed[user.Issuer].RevokeAt(user.Subject, time.Unix(user.IssuedAt, 0))
	}
	for _, account := range changed {
		if err := awaitNextSecond(ctx, account); err != nil {
			return nil, err
		}
		token, err := s.saveAccount(account)
		if err != nil {
			return nil, err
		}
		accounts = append(accounts, token)
	}
	for _, h := range holders {
		for _, path := range []string{s.Credentials(h), s.issuedJWTPath(h)} {
			if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
	}
	return accounts, nil
}

func (s *Setup) issuedClaims(h Holder) (*jwt.UserClaims, error) {
	if err := h.validate(); err != nil {
		return nil, err
	}
	token, err := textfile.Read(s.issuedJWTPath(h))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the %s %s has no credentials", h.Role, h.Name)
	} else if err != nil {
		return nil, err
	}
	user, err := jwt.DecodeUserClaims(strings.TrimSpace(string(token)))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", s.issuedJWTPath(h), err)
	}
	// Submitters and readers share a folder.
	if role := bus.Role(naming.ReadTags(user.Tags).Role); role != h.Role {
		return nil, fmt.Errorf("%s is a %s, not a %s", h.Name, role, h.Role)
	}
	return user, nil
}

// awaitNextSecond waits for the second after an account was signed. Servers order an
// account's versions by that second, and on a tie the old one could come back.
func awaitNextSecond(ctx context.Context, account *jwt.AccountClaims) error {
	wait := time.Until(time.Unix(account.IssuedAt+1, 0))
	if wait > time.Minute {
		return fmt.Errorf("the account of %s was signed %s ahead of this machine's clock: correct the clock",
			account.Name, wait.Round(time.Second))
	}
	if !wakeup.Sleep(ctx, wait) {
		return ctx.Err()
	}
	return nil
}
