package taskuser

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	// An account is looked up again after accountLife, and a refusal is reconsidered after refusalLife.
	accountLife = time.Minute
	refusalLife = 2 * time.Second

	// The kernel shows a user that it cannot map as nobodyID. The ids above that, of 16 bits or 32, mean "none".
	nobodyID = 65534
	// systemd gives the services that have DynamicUser= ids from firstDynamicID to lastDynamicID.
	firstDynamicID, lastDynamicID = 61184, 65519
)

// Nobody stands for a user with no rights of their own.
func Nobody() *User { return &User{Name: "nobody", UID: nobodyID, GID: nobodyID} }

// Submitters maps owners to the host's accounts of the same names. It is safe for concurrent use.
type Submitters struct {
	// Shared is the user that tasks would run as otherwise, or nil.
	Shared *User
	// Check may refuse an account that is otherwise fit.
	Check func(*User) error

	lookups singleflight.Group
	// answers maps an owner to the latest answer.
	answers sync.Map
}

type answer struct {
	// user is the last account that was accepted, even if err refuses it now.
	user    *User
	err     error
	expires time.Time
}

func (s *Submitters) latest(owner string) answer {
	stored, _ := s.answers.Load(owner)
	a, _ := stored.(answer)
	return a
}

// Last returns the account that Find last accepted for an owner, or nil. It does no I/O.
func (s *Submitters) Last(owner string) *User { return s.latest(owner).user }

// Fresh reports whether Find would return an owner's account without looking it up.
func (s *Submitters) Fresh(owner string) bool {
	a := s.latest(owner)
	return a.err == nil && time.Now().Before(a.expires)
}

// Find returns an owner's account, or says why no work may run as it.
func (s *Submitters) Find(ctx context.Context, owner string) (*User, error) {
	done := s.lookups.DoChan(owner, func() (any, error) {
		a := s.latest(owner)
		if !time.Now().Before(a.expires) {
			// Other callers share the lookup, so it does not end with this one.
			a = s.renew(context.WithoutCancel(ctx), owner, a)
			s.answers.Store(owner, a)
		}
		return a.user, a.err
	})
	select {
	case result := <-done:
		if result.Err != nil {
			return nil, result.Err
		}
		return result.Val.(*User), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *Submitters) renew(ctx context.Context, owner string, last answer) answer {
	user, err := s.lookUp(ctx, owner)
	switch {
	case err == nil:
		return answer{user: user, expires: time.Now().Add(accountLife)}
	case errors.Is(err, context.DeadlineExceeded) && last.user != nil && last.err == nil:
		// A directory service that does not answer has not withdrawn the account.
		return answer{user: last.user, expires: time.Now().Add(accountLife)}
	}
	return answer{user: last.user, err: err, expires: time.Now().Add(refusalLife)}
}

func (s *Submitters) lookUp(ctx context.Context, owner string) (*User, error) {
	if strings.Trim(owner, "+-0123456789") == "" {
		return nil, errors.New("a number is not the name of an account")
	}
	user, err := Lookup(ctx, owner)
	switch {
	case errors.Is(err, ErrUnknown):
		return nil, errors.New("the host has no account of that name")
	case err != nil:
		return nil, err
	case user.Name != owner:
		// A directory service may ignore case, but Ann and ann are two owners.
		return nil, fmt.Errorf("the host spells that account %s", user.Name)
	case s.Shared != nil && user.UID == s.Shared.UID:
		return nil, errors.New("that account is the agent's --task-user")
	case user.isSystem(firstPersonalID("/etc/login.defs", "/usr/etc/login.defs")):
		return nil, errors.New("that is a system account")
	}
	user.Personal = true
	return user, s.Check(user)
}

func (u *User) isSystem(firstPersonal int) bool {
	nobody := u.UID == nobodyID || u.UID == nobodyID+1 || uint32(u.UID) >= 1<<32-2 || u.Name == "nobody"
	dynamic := firstDynamicID <= u.UID && u.UID <= lastDynamicID && u.Shell != u.WorkingShell()
	return u.UID < max(1, firstPersonal) || nobody || dynamic
}

// firstPersonalID returns the UID_MIN of the first of some login.defs files that has one.
func firstPersonalID(paths ...string) int {
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		first := -1
		for line := range strings.Lines(string(text)) {
			if words := strings.Fields(line); len(words) >= 2 && words[0] == "UID_MIN" {
				// The last line counts, and a number may be octal or hexadecimal.
				if n, err := strconv.ParseInt(strings.Trim(words[1], `"`), 0, 32); err == nil {
					first = int(n)
				}
			}
		}
		if first >= 0 {
			return first
		}
	}
	if runtime.GOOS == "darwin" {
		return 501
	}
	return 1000
}
