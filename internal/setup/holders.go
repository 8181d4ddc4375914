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
	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/text/textfile"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// folder keeps apart the names that may coincide. A submitter and a reader are
// both clients, and would own the same tasks if they shared a name.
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

// receipt holds a holder's JWT, which is no secret, for when the credentials have been given away.
func (s *Setup) receipt(h Holder) string {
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
	faults, seen := []error{checkPools(pools)}, map[string]bool{}
	for _, h := range holders {
		if faults = append(faults, s.admits(h)); seen[s.receipt(h)] {
			faults = append(faults, fmt.Errorf("%s is named twice", h.Name))
		}
		seen[s.receipt(h)] = true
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

func (s *Setup) admits(h Holder) error {
	if err := h.validate(); err != nil {
		return err
	}
	if h.Role == bus.ReaderRole && slices.Contains(s.Administrators, h.Name) {
		return fmt.Errorf("%s is an administrator, and so cannot be a reader", h.Name)
	}
	for _, path := range []string{s.receipt(h), s.Credentials(h)} {
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s has credentials already: revoke them first", h.Name)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (s *Setup) add(h Holder, pools []string) (account string, err error) {
	grant, signer := bus.Grant{Role: h.Role, Name: h.Name, Pools: pools}, s.pool
	var permissions jwt.Permissions
	if h.Role == bus.WorkerRole {
		grant.Administrators = s.Administrators
	} else {
		// The account's key signs one user and is forgotten.
		signer = newKey(nkeys.CreateAccount)
		var claims *jwt.AccountClaims
		claims, permissions = s.confine(public(signer), grant)
		if account, err = s.record(claims); err != nil {
			return "", err
		}
	}
	file, token, err := s.credentials(signer, grant, permissions)
	if err != nil {
		return "", err
	}
	// In this order, credentials never exist that cannot be revoked.
	if err := create(s.receipt(h), []byte(token)); err != nil {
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
		user, err := s.issued(h)
		if err != nil {
			return nil, err
		}
		if changed[user.Issuer] == nil {
			if changed[user.Issuer], err = jwt.DecodeAccountClaims(known[user.Issuer]); err != nil {
				return nil, fmt.Errorf("read the account of %s: %w", h.Name, err)
			}
		}
		changed[user.Issuer].RevokeAt(user.Subject, time.Unix(user.IssuedAt, 0))
	}
	for _, account := range changed {
		if err := outdate(ctx, account); err != nil {
			return nil, err
		}
		token, err := s.record(account)
		if err != nil {
			return nil, err
		}
		accounts = append(accounts, token)
	}
	for _, h := range holders {
		for _, path := range []string{s.Credentials(h), s.receipt(h)} {
			if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
	}
	return accounts, nil
}

func (s *Setup) issued(h Holder) (*jwt.UserClaims, error) {
	if err := h.validate(); err != nil {
		return nil, err
	}
	token, err := textfile.Read(s.receipt(h))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the %s %s has no credentials", h.Role, h.Name)
	} else if err != nil {
		return nil, err
	}
	user, err := jwt.DecodeUserClaims(strings.TrimSpace(string(token)))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", s.receipt(h), err)
	}
	// Submitters and readers share a folder.
	if role := bus.Role(naming.ReadTags(user.Tags).Role); role != h.Role {
		return nil, fmt.Errorf("%s is a %s, not a %s", h.Name, role, h.Role)
	}
	return user, nil
}

// outdate waits for the second after an account was signed. Servers order an
// account's versions by that second, and on a tie the old one could come back.
func outdate(ctx context.Context, account *jwt.AccountClaims) error {
	wait := time.Until(time.Unix(account.IssuedAt+1, 0))
	if wait > time.Minute {
		return fmt.Errorf("the account of %s was signed %s ahead of this machine's clock: correct the clock", account.Name, wait.Round(time.Second))
	}
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
