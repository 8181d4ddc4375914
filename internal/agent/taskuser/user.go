// Package taskuser owns the accounts that a root agent runs tasks as: looking them up, and asking
// the kernel what they may do.
package taskuser

import (
	"errors"
	"syscall"
)

// User is who attempts run as, under a supervisor that is root.
type User struct {
	Name   string `json:"name"`
	UID    int    `json:"uid"`
	GID    int    `json:"gid"`
	Groups []int  `json:"groups,omitempty"`
	// Home and Shell are as the account has them. Shell is empty if it is not known.
	Home  string `json:"home,omitempty"`
	Shell string `json:"shell,omitempty"`
	// Personal means that it is the account of the work's owner, and no other owner's work runs as it.
	Personal bool `json:"personal,omitempty"`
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
