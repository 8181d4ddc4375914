// Package accounts gives a test accounts that are not in /etc/passwd, as a directory service such as LDAP would.
package accounts

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/billet-sched/billet/tests/expect"
)

// Team is a group that every added account is in, beside its own.
const Team = 52000

// The tools answer for the service's accounts, and leave other questions to the host's own.
// While the file "NAME.stall" exists, getent does not answer for NAME.
const (
	getent = `#!/bin/sh
dir=${0%/*}
while [ -e "$dir/$3.stall" ]; do sleep 0.02; done
[ -f "$dir/$3.passwd" ] && exec cat "$dir/$3.passwd"
exec /usr/bin/getent "$@"
`
	id = `#!/bin/sh
[ -f "${0%/*}/$3.groups" ] && exec cat "${0%/*}/$3.groups"
exec /usr/bin/id "$@"
`
)

// Service is a directory with a getent and an id, to be put first in a PATH.
type Service struct {
	t   testing.TB
	Dir string
}

// New returns a service without accounts, in a directory that any user can enter.
func New(t testing.TB) Service {
	dir, err := os.MkdirTemp("/tmp", "billet-accounts")
	expect.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	expect.NoError(t, os.Chmod(dir, 0o755))
	s := Service{t, dir}
	s.write("getent", getent)
	s.write("id", id)
	return s
}

func (s Service) write(name, text string) {
	s.t.Helper()
	expect.NoError(s.t, os.WriteFile(filepath.Join(s.Dir, name), []byte(text), 0o755))
}

// Path returns a PATH in which the service's tools come first.
func (s Service) Path() string { return s.Dir + ":" + os.Getenv("PATH") }

// Add makes an account, whose group has the same id. A root caller also gets its home directory made.
func (s Service) Add(name string, uid int) (home string) {
	s.t.Helper()
	home = filepath.Join(s.Dir, name+".home")
	s.write(name+".passwd", fmt.Sprintf("%s:*:%d:%[2]d::%s:/bin/bash\n", name, uid, home))
	s.write(name+".groups", fmt.Sprintln(uid, Team))
	if os.Geteuid() == 0 {
		expect.NoError(s.t, os.MkdirAll(home, 0o700))
		expect.NoError(s.t, os.Chown(home, uid, uid))
	}
	return home
}

// Alias has the service answer for a name with another's account.
func (s Service) Alias(name, account string) {
	s.t.Helper()
	expect.NoError(s.t, os.Symlink(account+".passwd", filepath.Join(s.Dir, name+".passwd")))
}

// Remove withdraws an account.
func (s Service) Remove(name string) {
	s.t.Helper()
	expect.NoError(s.t, os.Remove(filepath.Join(s.Dir, name+".passwd")))
}

// Stall holds up the answers for a name until release is called.
func (s Service) Stall(name string) (release func()) {
	s.t.Helper()
	s.write(name+".stall", "")
	return func() { expect.NoError(s.t, os.Remove(filepath.Join(s.Dir, name+".stall"))) }
}
