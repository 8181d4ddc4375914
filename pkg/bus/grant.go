package bus

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/jwt/v2"

	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/text/textfile"
)

// Role is what a set of credentials is for.
type Role string

// The roles that billet setup makes credentials for.
const (
	WorkerRole    Role = "worker"
	HostRole      Role = "host"
	SubmitterRole Role = "submitter"
	ReaderRole    Role = "reader"
)

// Grant is what credentials from billet setup say about themselves. It gives
// defaults and early errors; the server enforces the limits by other means.
type Grant struct {
	Role Role
	Name string
	// Pools are all that the holder may use. For a worker they are only a default.
	Pools   []string
	Servers []string
	// Administrators are the clients that a worker must treat as such.
	Administrators []string
}

// Pool is the pool that the holder uses unless told otherwise, or "".
func (g Grant) Pool() string {
	if len(g.Pools) == 1 {
		return g.Pools[0]
	}
	return ""
}

// Check says why the server would not let the holder act as id in a pool.
func (g Grant) Check(id Identity, pool string) error {
	role := g.Role
	if role == SubmitterRole || role == ReaderRole {
		role = "client"
	}
	switch {
	case g.Role == "" || g.Role == WorkerRole:
		return nil
	case string(role) != id.role:
		return fmt.Errorf("the credentials are for the %s %s, and a %s's are needed", g.Role, g.Name, id.role)
	case g.Name != id.name:
		return fmt.Errorf("the credentials are for the %s %s, and not for %s", g.Role, g.Name, id.name)
	case !slices.Contains(g.Pools, pool):
		return fmt.Errorf("the credentials of %s are not for pool %s, only for %s", g.Name, pool, strings.Join(g.Pools, ", "))
	}
	return nil
}

type credentials struct {
	Grant
	// authorities are the certificates that follow the JWT and the seed.
	authorities *x509.CertPool
}

func readCredentials(path string) (credentials, error) {
	if path == "" {
		return credentials{}, nil
	}
	data, err := textfile.Read(path)
	if err != nil {
		return credentials{}, fmt.Errorf("read the credentials: %w", err)
	}
	defer clear(data)
	token, err := jwt.ParseDecoratedJWT(data)
	claims, claimsErr := jwt.DecodeUserClaims(token)
	_, seedErr := jwt.ParseDecoratedUserNKey(data)
	if err := cmp.Or(err, claimsErr, seedErr); err != nil {
		return credentials{}, fmt.Errorf("%s is not a NATS credentials file: %w", path, err)
	}
	var c credentials
	if tags := naming.ReadTags(claims.Tags); tags.Role != "" {
		c.Grant = Grant{
			Role: Role(tags.Role), Name: claims.Name, Pools: tags.Pools, Servers: tags.Servers, Administrators: tags.Administrators,
		}
	}
	authorities := x509.NewCertPool()
	if authorities.AppendCertsFromPEM(data) {
		c.authorities = authorities
	}
	return c, nil
}
