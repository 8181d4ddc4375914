package supervisor

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

// probeName is the argv[0] of the process that finds out what a User may do.
const probeName = "billet-probe"

// User is who attempts run as, under a supervisor that is root.
type User struct {
	Name   string `json:"name"`
	UID    int    `json:"uid"`
	GID    int    `json:"gid"`
	Groups []int  `json:"groups,omitempty"`
}

// LookupUser finds a user by name, or else by number.
func LookupUser(name string) (*User, error) {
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

func (u *User) credential() *syscall.Credential {
	if u == nil {
		return nil
	}
	c := &syscall.Credential{Uid: uint32(u.UID), Gid: uint32(u.GID)}
	for _, group := range u.Groups {
		c.Groups = append(c.Groups, uint32(group))
	}
	return c
}

// Rights is what a user may do with a file. Write includes an owner's right to change the mode.
type Rights struct{ Read, Write, Search, Own bool }

type probe struct {
	User  User
	Paths []string
}

// Rights asks the kernel, from a process that has become the user, so that access
// control lists and every directory on the way count.
func (u *User) Rights(paths ...string) (map[string]Rights, error) {
	binary, err := ownBinary()
	if err != nil || !mainCalled {
		return nil, errors.Join(err, errNoMain)
	}
	var stderr bytes.Buffer
	cmd := &exec.Cmd{
		Path: binary, Args: []string{probeName}, Env: []string{"GORACE=atexit_sleep_ms=0"},
		Stdin: bytes.NewReader(codec.MustMarshal(probe{*u, paths})), Stderr: &stderr,
	}
	answer, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("become user %s: %w: %s", u.Name, err, bytes.TrimSpace(stderr.Bytes()))
	}
	var rights map[string]Rights
	err = codec.ReadFrame(bytes.NewReader(answer), new(bytes.Buffer), &rights)
	return rights, err
}

func answerProbe() error {
	var question bytes.Buffer
	var p probe
	_, err := question.ReadFrom(os.Stdin)
	if err = errors.Join(err, codec.Unmarshal(question.Bytes(), &p)); err != nil {
		return err
	}
	if err := errors.Join(syscall.Setgroups(p.User.Groups), syscall.Setgid(p.User.GID), syscall.Setuid(p.User.UID)); err != nil {
		return err
	}
	rights := map[string]Rights{}
	for _, path := range p.Paths {
		var stat unix.Stat_t
		own := unix.Stat(path, &stat) == nil && int(stat.Uid) == p.User.UID
		may := func(mode uint32) bool { return unix.Access(path, mode) == nil }
		rights[path] = Rights{Read: may(unix.R_OK), Write: own || may(unix.W_OK), Search: may(unix.X_OK), Own: own}
	}
	return codec.WriteFrame(os.Stdout, rights)
}
