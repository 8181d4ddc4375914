package setup

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/billet-sched/billet/internal/text/textfile"
)

// The files of a server's directory.
const (
	memberFile     = "server.json"
	memberConfig   = "nats.conf"
	memberAccounts = "accounts.conf"
	memberCert     = "cert.pem"
	memberKey      = "key.pem"
	memberCreds    = "worker.creds"
)

// routeOffset is a server's port for its peers less its port for clients, as with 6222 and 4222.
const routeOffset = 2000

// Member is one server of a set-up.
type Member struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	// Address is where clients find the server, and Listen what it binds for them.
	Address string `json:"address"`
	Listen  string `json:"listen"`
	// ClusterListen and Routes are empty for a server on its own.
	ClusterListen string   `json:"cluster_listen,omitempty"`
	Routes        []string `json:"routes,omitempty"`
	// Operator is the JWT of the key that signs accounts.
	Operator      string `json:"operator"`
	SystemAccount string `json:"system_account"`
	PoolAccount   string `json:"pool_account"`

	dir string
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9_]([A-Za-z0-9_.-]*[A-Za-z0-9])?$`)

// planMembers names the servers and gives them their addresses.
func planMembers(servers []string) ([]Member, error) {
	if len(servers) == 0 || len(servers) == 2 {
		return nil, errors.New("name one server, or three or more: two cannot outvote a failure")
	}
	var members []Member
	var routes []string
	for i, server := range servers {
		host, portText, err := net.SplitHostPort(strings.TrimSpace(server))
		if err != nil {
			host = strings.TrimSpace(server)
			portText = "4222"
		}
		ip := net.ParseIP(host)
		port, err := strconv.Atoi(portText)
		if err != nil || port < 1 || port > 65535 || ip == nil && !hostName.MatchString(host) || ip.IsUnspecified() {
			return nil, fmt.Errorf("server %q: use HOST or HOST:PORT, as other machines reach it", server)
		}
		bind := "0.0.0.0"
		if ip.IsLoopback() || host == "localhost" {
			bind = host
		}
		m := Member{Version: Version, Name: fmt.Sprint("n", i+1), Address: join(host, port), Listen: join(bind, port)}
		if slices.ContainsFunc(members, func(other Member) bool { return other.Address == m.Address }) {
			return nil, fmt.Errorf("server %s is named twice", m.Address)
		}
		if len(servers) > 1 {
			if port+routeOffset > 65535 {
				return nil, fmt.Errorf("server %q: its peers need port %d; choose a lower one", server, port+routeOffset)
			}
			m.ClusterListen = join(bind, port+routeOffset)
			routes = append(routes, join(host, port+routeOffset))
		}
		members = append(members, m)
	}
	for i := range routes {
		members[i].Routes = slices.Delete(slices.Clone(routes), i, i+1)
	}
	return members, nil
}

func join(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

// natsConfig gives a standalone nats-server the settings that package embedded uses.
var natsConfig = template.Must(template.New("").Parse(`# Made by billet setup. Its paths are relative, so in this directory run:
#   nats-server --config nats.conf
server_name: {{.Name}}
listen: "{{.Listen}}"
max_payload: 8MB
jetstream { store_dir: "data", sync_interval: always }

# The timeouts allow for thousands of agents that connect at once.
tls { cert_file: "cert.pem", key_file: "key.pem", timeout: 10 }
authorization { timeout: 10 }
{{if .Routes}}
cluster {
  name: billet
  listen: "{{.ClusterListen}}"
  routes: [{{range .Routes}} "nats-route://{{.}}",{{end}} ]
  no_advertise: true
  ping_interval: "1s"
  ping_max: 3
  # Routes always demand a certificate from this CA, and only the servers have one.
  tls { cert_file: "cert.pem", key_file: "key.pem", ca_file: "ca.pem", timeout: 10 }
}
{{end}}
operator: "{{.Operator}}"
system_account: {{.SystemAccount}}
resolver { type: full, dir: "data/accounts", interval: "15s" }
resolver_preload {
  include "accounts.conf"
}
`))

func (m Member) write(dir string, ca *authority) error {
	host, _, _ := net.SplitHostPort(m.Address)
	certificate, key, err := ca.certify(host)
	var config bytes.Buffer
	if err := cmp.Or(err, natsConfig.Execute(&config, m)); err != nil {
		return err
	}
	for name, data := range map[string][]byte{
		memberCert:     certificate,
		memberKey:      key,
		caFile:         ca.pem,
		memberConfig:   config.Bytes(),
		memberAccounts: nil,
	} {
		if err := create(filepath.Join(dir, name), data); err != nil {
			return err
		}
	}
	return createJSON(filepath.Join(dir, memberFile), m)
}

// OpenMember reads a server's directory. Given the whole set-up's, it takes the
// server of that name, or the only one.
func OpenMember(dir, name string) (*Member, error) {
	if servers, _ := os.ReadDir(filepath.Join(dir, "servers")); len(servers) > 1 && name == "" {
		return nil, fmt.Errorf("the set-up in %s has several servers: name one's directory, such as %s",
			dir, filepath.Join(dir, "servers", servers[0].Name()))
	} else if len(servers) > 0 {
		dir = filepath.Join(dir, "servers", cmp.Or(name, servers[0].Name()))
	}
	m := &Member{dir: dir}
	if err := readJSON(filepath.Join(dir, memberFile), m); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no %s: name a directory that billet setup made", dir, memberFile)
	} else if err != nil {
		return nil, err
	}
	if name != "" && name != m.Name {
		return nil, fmt.Errorf("%s is for the server %s, and not for %s", dir, m.Name, name)
	}
	return m, nil
}

// WorkerCredentials is the file for the worker that runs beside the server.
func (m *Member) WorkerCredentials() string { return filepath.Join(m.dir, memberCreds) }

// Accounts returns the accounts' JWTs by their keys, as of when the directory left the set-up.
func (m *Member) Accounts() (map[string]string, error) {
	return readAccounts(filepath.Join(m.dir, memberAccounts))
}

// TLS returns the server's settings towards clients, and towards its peers in both directions.
func (m *Member) TLS() (clients, peers *tls.Config, err error) {
	cert, certErr := textfile.Read(filepath.Join(m.dir, memberCert))
	key, keyErr := textfile.Read(filepath.Join(m.dir, memberKey))
	certificate, pairErr := tls.X509KeyPair(cert, key)
	ca, caErr := textfile.Read(filepath.Join(m.dir, caFile))
	if err := cmp.Or(certErr, keyErr, pairErr, caErr); err != nil {
		return nil, nil, fmt.Errorf("read the server's certificates: %w", err)
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(ca) {
		return nil, nil, fmt.Errorf("%s holds no certificate", filepath.Join(m.dir, caFile))
	}
	clients = &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{certificate}}
	peers = clients.Clone()
	peers.ClientAuth = tls.RequireAndVerifyClientCert
	peers.ClientCAs = authorities
	peers.RootCAs = authorities
	return clients, peers, nil
}
