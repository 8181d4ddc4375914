package bus

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/text/textfile"
)

// The nats tool's contexts are read here and not with its library, jsm.go/natscontext. At v0.5.2
// that imports the NATS server: a minimal client grows from 14.0 to 18.3 MB, and the CPU time
// that it takes to start from 2.1 to 4.6 ms.

// inheritContext fills a's gaps from a context of the nats tool.
func (a *Access) inheritContext() error {
	home, _ := os.UserHomeDir() // A service may have none, and then has no contexts.
	config := os.Getenv("XDG_CONFIG_HOME")
	if config == "" && home == "" && a.Context == "" {
		return nil
	}
	dir := filepath.Join(cmp.Or(config, filepath.Join(home, ".config")), "nats")
	name := a.Context
	if name == "" && !a.Alone {
		selected, _ := textfile.Read(filepath.Join(dir, "context.txt")) // Without it, none is selected.
		name = strings.TrimSpace(string(selected))
	}
	if name == "" {
		return nil
	}
	from, err := readContext(dir, name, home)
	if a.Context == "" && a.pointsAwayFrom(from.Server) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("context %q of the nats tool: %w", name, err)
	}
	a.inherit(from)
	if from.User+from.Token != "" || strings.Contains(from.Server, "@") {
		a.secretContext = filepath.Join(dir, "context", name+".json")
	}
	return nil
}

// pointsAwayFrom reports whether a names a server that is not among a context's. The selected
// context is then ignored, so that its secrets do not go to a server that they are not for.
func (a Access) pointsAwayFrom(servers string) bool {
	if a.Server == "" {
		creds, err := readCredentials(a.Creds)
		return err == nil && len(creds.Servers) > 0
	}
	known := addresses(servers)
	return slices.ContainsFunc(addresses(a.Server), func(address string) bool { return !slices.Contains(known, address) })
}

func addresses(servers string) []string {
	list := strings.Split(servers, ",")
	for i, server := range list {
		server = strings.TrimSpace(server)
		if !strings.Contains(server, "://") {
			server = "nats://" + server
		}
		if u, err := url.Parse(server); err == nil {
			list[i] = strings.ToLower(u.Hostname()) + ":" + cmp.Or(u.Port(), "4222")
		}
	}
	return list
}

func readContext(dir, name, home string) (Access, error) {
	if strings.ContainsRune(name, filepath.Separator) {
		return Access{}, fmt.Errorf("give its name rather than a path; contexts are in %s", filepath.Join(dir, "context"))
	}
	data, err := textfile.Read(filepath.Join(dir, "context", name+".json"))
	if err != nil {
		return Access{}, err
	}
	var c struct {
		URL, Creds, NKey, User, Password, Token, Cert, Key, CA, NSC string

		TLSFirst bool   `json:"tls_first"`
		Proxy    string `json:"socks_proxy"`
		JWT      string `json:"user_jwt"`
	}
	if err := json.Unmarshal(data, &c); err != nil {
		return Access{}, err
	}
	a := Access{Server: c.URL, User: c.User, Password: c.Password, Token: c.Token, TLSFirst: c.TLSFirst}
	if c.NSC+c.Proxy+c.JWT != "" {
		return a, errors.New("its nsc, socks_proxy and user_jwt settings are not supported; " +
			"name a credentials file and a server instead")
	}
	expand := func(path string) string {
		if rest, found := strings.CutPrefix(path, "~/"); found {
			path = filepath.Join(home, rest)
		}
		return os.ExpandEnv(path)
	}
	a.Creds = expand(c.Creds)
	a.NKey = expand(c.NKey)
	a.Cert = expand(c.Cert)
	a.Key = expand(c.Key)
	a.CA = expand(c.CA)
	return a, nil
}
