// Package taskuser owns the account that a root agent runs tasks as (--task-user):
// looking it up, and asking the kernel what it may do.
package taskuser

import (
	"errors"
	"fmt"
	"os/user"
	"strconv"
	"syscall"
)

// User is who attempts run as, under a supervisor that is root.
type User struct {
	Name   string `json:"name"`
	UID    int    `json:"uid"`
	GID    int    `json:"gid"`
	Groups []int  `json:"groups,omitempty"`
}

// Lookup finds a user by name, or else by number.
func Lookup(name string) (*User, error) {
	account, err := user.Lookup(name)
	if _, notNumber := strconv.Atoi(name); err != nil && notNumber == nil {
		account, err = user.LookupId(name)
	}
	if err != nil {
		return nil, fmt.Errorf("find user %q: %w", name, err)
	}
	groups, err := account.GroupIds()
	if err != nil {
		return nil, fmt.Errorf("find the groups of user %q: %w", name, err)
	}
	var ids []int
	for _, text := range append([]string{account.Uid, account.Gid}, groups...) {
		id, err := strconv.Atoi(text)
		if err != nil {
			return nil, fmt.Errorf("read the ids of user %q: %w", name, err)
		}
		ids = append(ids, id)
	}
	return &User{Name: account.Username, UID: ids[0], GID: ids[1], Groups: ids[2:]}, nil
}

// Become makes the calling process u's for good. It does nothing for a nil user. Unlike a child that
// is started as u, the process cannot then be traced by u's others.
func (u *User) Become() error {
	if u == nil {
		return nil
	}
	return errors.Join(syscall.Setgroups(u.Groups), syscall.Setgid(u.GID), syscall.Setuid(u.UID))
}

// Credential returns what a child needs to run as u. It is nil for a nil user.
func (u *User) Credential() *syscall.Credential {
	if u == nil {
		return nil
	}
	c := &syscall.Credential{Uid: uint32(u.UID), Gid: uint32(u.GID)}
	for _, group := range u.Groups {
		c.Groups = append(c.Groups, uint32(group))
	}
	return c
}
