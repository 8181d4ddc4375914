package taskuser

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const (
	// lookupTimeout bounds the wait for a directory service.
	lookupTimeout = 30 * time.Second
	// exitNotFound is getent's code for a key that no database has.
	exitNotFound = 2
	passwdFields = 7
)

// ErrUnknown means that the host has no such account.
var ErrUnknown = errors.New("no such account")

// Lookup finds a user by name or by number. It may have to wait for a directory service.
func Lookup(ctx context.Context, name string) (*User, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	u, err := askNameService(ctx, name)
	if errors.Is(err, exec.ErrNotFound) {
		u, err = askLibrary(name)
	}
	if err != nil {
		return nil, fmt.Errorf("find user %q: %w", name, cmp.Or(ctx.Err(), err))
	}
	return u, nil
}

// Self returns the caller's own user, who may have no account, as in a container.
func Self(ctx context.Context) *User {
	uid := strconv.Itoa(os.Geteuid())
	if u, err := Lookup(ctx, uid); err == nil {
		return u
	}
	return &User{Name: cmp.Or(os.Getenv("USER"), uid), UID: os.Geteuid(), GID: os.Getegid()}
}

// WorkingShell returns the user's shell, or /bin/sh for an account that is not meant to log in.
// Programs run commands through $SHELL, which nologin would refuse.
func (u *User) WorkingShell() string {
	switch filepath.Base(u.Shell) {
	case ".", "nologin", "false", "true":
		return "/bin/sh"
	}
	return u.Shell
}

// askNameService runs the host's own tools. Without cgo, package os/user reads only
// the files in /etc, and would miss the accounts and groups of LDAP or sssd.
func askNameService(ctx context.Context, name string) (*User, error) {
	entry, err := runTool(ctx, "getent", "passwd", "--", name)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == exitNotFound {
		return nil, ErrUnknown
	}
	if err != nil {
		return nil, err
	}
	fields := strings.Split(entry, ":")
	if len(fields) != passwdFields {
		return nil, errors.New("getent printed something other than one account")
	}
	groups, err := runTool(ctx, "id", "-G", "--", fields[0])
	if err != nil {
		return nil, err
	}
	account := &user.User{Username: fields[0], Uid: fields[2], Gid: fields[3], HomeDir: fields[5]}
	return newUser(account, strings.Fields(groups), fields[6])
}

func runTool(ctx context.Context, name string, args ...string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		path, err = exec.LookPath(filepath.Join("/usr/bin", name))
	}
	if err != nil {
		return "", exec.ErrNotFound
	}
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.WaitDelay = lookupTimeout
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	return strings.TrimSuffix(string(out), "\n"), nil
}

// askLibrary is for a host without those tools, such as macOS.
func askLibrary(name string) (*User, error) {
	account, err := user.Lookup(name)
	if _, notNumber := strconv.Atoi(name); err != nil && notNumber == nil {
		account, err = user.LookupId(name)
	}
	if errors.As(err, new(user.UnknownUserError)) || errors.As(err, new(user.UnknownUserIdError)) {
		return nil, ErrUnknown
	}
	if err != nil {
		return nil, err
	}
	groups, err := account.GroupIds()
	if err != nil {
		return nil, err
	}
	return newUser(account, groups, "")
}

func newUser(account *user.User, groups []string, shell string) (*User, error) {
	var ids []int
	for _, text := range append([]string{account.Uid, account.Gid}, groups...) {
		id, err := strconv.Atoi(text)
		if err != nil {
			return nil, fmt.Errorf("read its ids: %w", err)
		}
		ids = append(ids, id)
	}
	return &User{Name: account.Username, UID: ids[0], GID: ids[1], Groups: ids[2:], Home: account.HomeDir, Shell: shell}, nil
}
