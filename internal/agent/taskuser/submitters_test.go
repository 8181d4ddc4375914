package taskuser

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/tests/accounts"
	"github.com/billet-sched/billet/tests/expect"
)

func TestOnlyAPersonsOwnAccountIsFound(t *testing.T) {
	directory := accounts.New(t)
	t.Setenv("PATH", directory.Path())
	home := directory.Add("ann", 52001)
	for name, uid := range map[string]int{
		"toor": 0, "service": 99, "nfsnobody": 65534, "unmapped": 1<<32 - 2, "shared": 52002, "52003": 52003, "prying": 52004,
	} {
		directory.Add(name, uid)
	}
	directory.Alias("Ann", "ann")
	s := &Submitters{Shared: &User{UID: 52002}, Check: func(u *User) error {
		return expect.That(u.Name != "prying", "it can read the secrets")
	}}

	got, err := s.Find(t.Context(), "ann")
	expect.NoError(t, err)
	want := &User{Name: "ann", UID: 52001, GID: 52001, Groups: []int{52001, accounts.Team}, Home: home, Shell: "/bin/bash", Personal: true}
	if diff := cmp.Diff(want, got); diff != "" || s.Last("ann") != got {
		t.Errorf("the last account is %v, and the one found differs:\n%s", s.Last("ann"), diff)
	}
	for owner, words := range map[string]string{
		"root": "system account", "toor": "system account", "service": "system account", "nobody": "system account",
		"nfsnobody": "system account", "unmapped": "system account", "shared": "--task-user",
		"0": "a number", "+0": "a number", "52003": "a number", "": "a number",
		"Ann": "spells that account ann", "prying": "secrets", "stranger": "no account", "--help": "no account",
	} {
		if user, err := s.Find(t.Context(), owner); err == nil || !strings.Contains(err.Error(), words) || s.Last(owner) != nil || s.Fresh(owner) {
			t.Errorf("%q gave %v and %v, want %q", owner, user, err, words)
		}
	}
}

func TestAccountsThatComeAndGoAreNoticed(t *testing.T) {
	directory := accounts.New(t)
	t.Setenv("PATH", directory.Path())
	s := &Submitters{Check: func(*User) error { return nil }}
	findLater := func() error {
		a := s.latest("ann")
		a.expires = a.expires.Add(-accountLife)
		s.answers.Store("ann", a)
		_, err := s.Find(t.Context(), "ann")
		return err
	}
	if findLater() == nil {
		t.Error("ann was found before she had an account")
	}
	directory.Add("ann", 52001)
	expect.NoError(t, findLater())
	directory.Remove("ann")
	if findLater() == nil || s.Last("ann") == nil {
		t.Errorf("a withdrawn account must be refused, and stay known for the work that it has begun: %v", s.Last("ann"))
	}
}

func TestFirstPersonalID(t *testing.T) {
	defs := filepath.Join(t.TempDir(), "login.defs")
	expect.NoError(t, os.WriteFile(defs, []byte("#UID_MIN 1\nSYS_UID_MIN 100\nUID_MIN\t\t 500\n  UID_MIN 2000\nSUB_UID_MIN 100000\n"), 0o600))
	if got := firstPersonalID(defs+".missing", defs); got != 2000 {
		t.Errorf("UID_MIN is %d", got)
	}
	if !(&User{UID: 0}).isSystem(0) {
		t.Error("root is not a system account where UID_MIN is 0")
	}
}

func TestLookupNeedsNoTools(t *testing.T) {
	if root, err := askLibrary("0"); err != nil || root.Name != "root" || root.WorkingShell() != "/bin/sh" {
		t.Errorf("got %v and %v", root, err)
	}
	if _, err := askLibrary("no-such-user"); !errors.Is(err, ErrUnknown) {
		t.Error(err)
	}
}
