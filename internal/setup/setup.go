// Package setup owns the secure set-up that billet setup generates: its keys,
// certificates, NATS accounts and credentials, and the directory that holds them.
package setup

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/billet-sched/billet/internal/text/textfile"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// Version is the format of a set-up's directory.
const Version = 1

// The files of a set-up. Whoever holds the authority directory can admit anyone.
const (
	planFile     = "authority/setup.json"
	operatorSeed = "authority/operator.nk"
	poolSeed     = "authority/pool.nk"
	systemCreds  = "authority/system.creds"
	accountsFile = "authority/accounts.conf"
	caFile       = "ca.pem"
)

// Plan describes a set-up.
type Plan struct {
	// Servers are HOST or HOST:PORT as clients reach them: one, or three or more.
	Servers []string `json:"servers"`
	// Pools are those that credentials are for, unless they name others.
	Pools []string `json:"pools"`
	// Administrators get a submitter's credentials, and every worker obeys them.
	Administrators []string `json:"administrators"`
}

// Setup is a directory that Create has filled.
type Setup struct {
	Plan
	dir            string
	members        []Member
	operator, pool nkeys.KeyPair
	poolAccount    string
	ca             []byte
}

// Holder is who a set of credentials is for.
type Holder struct {
	Role bus.Role
	Name string
}

// Create makes a set-up in a directory that is empty or absent, with credentials
// for each server's worker, the administrators and the holders. If it fails, it
// leaves nothing there.
func Create(dir string, plan Plan, holders []Holder) (*Setup, error) {
	members, err := plan.validate()
	if err != nil {
		return nil, err
	}
	if entries, err := os.ReadDir(dir); len(entries) > 0 {
		return nil, fmt.Errorf("%s is not empty, and nothing in it is replaced: choose a new directory", dir)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// If two commands create the same directory at once, one fails here.
	if err := os.Mkdir(filepath.Join(dir, "authority"), 0o700); err != nil {
		return nil, err
	}
	s := &Setup{Plan: plan, dir: dir, members: members}
	if err := s.generate(holders); err != nil {
		for _, made := range []string{"authority", caFile, "servers", "workers", "hosts", "clients"} {
			err = errors.Join(err, os.RemoveAll(s.path(made)))
		}
		return nil, err
	}
	return s, nil
}

func (p Plan) validate() ([]Member, error) {
	members, err := planMembers(p.Servers)
	faults := []error{err, checkPools(p.Pools)}
	if len(p.Administrators) == 0 {
		faults = append(faults, errors.New("name at least one administrator"))
	}
	for _, name := range p.Administrators {
		faults = append(faults, api.CheckClient(name))
	}
	return members, errors.Join(faults...)
}

func checkPools(pools []string) error {
	var faults []error
	if len(pools) == 0 {
		faults = append(faults, errors.New("name at least one pool"))
	}
	for i, pool := range pools {
		faults = append(faults, api.CheckPool(pool))
		if slices.Contains(pools[:i], pool) {
			faults = append(faults, fmt.Errorf("pool %s is named twice", pool))
		}
	}
	return errors.Join(faults...)
}

func (s *Setup) generate(holders []Holder) error {
	ca, err := newAuthority()
	if err != nil {
		return err
	}
	operator := newKey(nkeys.CreateOperator)
	pool := newKey(nkeys.CreateAccount)
	system := newKey(nkeys.CreateAccount)
	s.operator = operator
	s.pool = pool
	s.poolAccount = public(pool)
	s.ca = ca.pem
	claims := jwt.NewOperatorClaims(public(operator))
	claims.Name = "billet"
	claims.SystemAccount = public(system)
	trust, trustErr := claims.Encode(operator)
	systemUser, _, userErr := s.credentials(system, bus.Grant{Name: "system"}, jwt.Permissions{})
	if err := errors.Join(trustErr, userErr,
		create(s.path(caFile), s.ca), create(s.path(operatorSeed), seed(operator)), create(s.path(poolSeed), seed(pool)),
		create(s.path(systemCreds), systemUser), create(s.path(accountsFile), nil),
	); err != nil {
		return err
	}
	for _, m := range s.members {
		m.Operator = trust
		m.SystemAccount = public(system)
		m.PoolAccount = s.poolAccount
		if err := m.write(s.memberDir(m), ca); err != nil {
			return err
		}
		holders = append(holders, Holder{bus.WorkerRole, m.Name})
	}
	for _, account := range []*jwt.AccountClaims{systemAccount(public(system)), poolAccount(s.poolAccount)} {
		if _, err := s.saveAccount(account); err != nil {
			return err
		}
	}
	for _, name := range s.Administrators {
		if h := (Holder{bus.SubmitterRole, name}); !slices.Contains(holders, h) {
			holders = append(holders, h)
		}
	}
	if _, err := s.Add(holders, nil); err != nil {
		return err
	}
	return createJSON(s.path(planFile), storedPlan{Version, s.Plan})
}

type storedPlan struct {
	Version int `json:"version"`
	Plan
}

// Open reads a set-up in order to change it.
func Open(dir string) (*Setup, error) {
	s := &Setup{dir: dir}
	var stored storedPlan
	if err := readJSON(s.path(planFile), &stored); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no %s: name the directory that billet setup made", dir, planFile)
	} else if err != nil {
		return nil, err
	}
	s.Plan = stored.Plan
	var errs [4]error
	s.members, errs[0] = s.validate()
	s.operator, errs[1] = readKey(s.path(operatorSeed))
	s.pool, errs[2] = readKey(s.path(poolSeed))
	s.ca, errs[3] = textfile.Read(s.path(caFile))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	s.poolAccount = public(s.pool)
	return s, nil
}

// ServerDirs are the directories to give to the servers, one each.
func (s *Setup) ServerDirs() []string {
	var dirs []string
	for _, m := range s.members {
		dirs = append(dirs, s.memberDir(m))
	}
	return dirs
}

func (s *Setup) path(name string) string   { return filepath.Join(s.dir, name) }
func (s *Setup) memberDir(m Member) string { return filepath.Join(s.dir, "servers", m.Name) }

func (s *Setup) urls() []string {
	var urls []string
	for _, m := range s.members {
		urls = append(urls, "tls://"+m.Address)
	}
	return urls
}

// create writes a file that must be new, and that only its owner can read.
func create(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return write(path, os.O_CREATE|os.O_EXCL, data)
}

func write(path string, how int, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|how, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return cmp.Or(err, f.Close())
}

func createJSON(path string, v any) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return create(path, append(data, '\n'))
}

func readJSON(path string, v any) error {
	data, err := textfile.Read(path)
	if err != nil {
		return err
	}
	var format struct{ Version int }
	if json.Unmarshal(data, &format) == nil && format.Version != Version {
		return fmt.Errorf("%s has set-up format %d, and this program reads format %d", path, format.Version, Version)
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}
