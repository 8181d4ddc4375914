package bus

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
)

// Access says where NATS is and how to log in, in the nats tool's terms. What it
// leaves empty comes from that tool's environment variables, then from a context,
// and then from credentials that billet setup made, which name their servers and
// carry their CA.
type Access struct {
	// Server is a URL, or several between commas. It may hold a user and password, or a token.
	Server string
	// Context names a context of the nats tool. The one that is selected there is
	// used only if nothing else points to another server.
	Context string
	// Creds and NKey are files. A User without a Password is a token.
	Creds, NKey, User, Password, Token string
	// Cert, Key and CA are PEM files.
	Cert, Key, CA string
	// TLSFirst begins TLS before the server's greeting.
	TLSFirst bool
	// Alone ignores the environment and the selected context.
	Alone bool

	// secretContext is the context's file, if that holds a password or a token.
	secretContext string
}

// FlagSet is what the packages flag and pflag have in common.
type FlagSet interface {
	StringVar(p *string, name, value, usage string)
	BoolVar(p *bool, name string, value bool, usage string)
}

type setting struct {
	value                 *string
	flag, variable, usage string
}

func (a *Access) settings() []setting {
	return []setting{
		{&a.Server, "server", "NATS_URL", "NATS `URL`, if not " + nats.DefaultURL},
		{&a.Context, "nats-context", "NATS_CONTEXT", "`name` of a context of the nats tool"},
		{&a.Creds, "creds", "NATS_CREDS", "NATS credentials `file`"},
		{&a.NKey, "nkey", "NATS_NKEY", "`file` with an nkey's seed"},
		{&a.User, "user", "NATS_USER", "NATS user `name`"},
		{&a.Password, "password", "NATS_PASSWORD", "that user's `password`"},
		{&a.Token, "token", "NATS_TOKEN", "NATS `token`"},
		{&a.CA, "tlsca", "NATS_CA", "`file` with the CA of the server's certificate"},
		{&a.Cert, "tlscert", "NATS_CERT", "`file` with a client certificate"},
		{&a.Key, "tlskey", "NATS_KEY", "`file` with that certificate's key"},
	}
}

// Flags registers the flags that fill a.
func (a *Access) Flags(set FlagSet) {
	for _, s := range a.settings() {
		set.StringVar(s.value, s.flag, "", s.usage+" ($"+s.variable+")")
	}
	set.BoolVar(&a.TLSFirst, "tlsfirst", false, "begin TLS before the server's greeting")
}

// Login is an Access with everything looked up and read.
type Login struct {
	Server  string
	Options []nats.Option
	// Grant is zero unless billet setup made the credentials.
	Grant Grant
	// Secrets are the files that hold the login's keys.
	Secrets []string
	// Anonymous means that there are no credentials of any kind.
	Anonymous bool
}

// Connect is the package's Connect with this login.
func (l Login) Connect(id Identity, opts ...nats.Option) (*nats.Conn, error) {
	return Connect(l.Server, id, slices.Concat(l.Options, opts)...)
}

// Resolve reads the environment, the context and the files. It does not dial.
func (a Access) Resolve() (Login, error) {
	if !a.Alone {
		var environment Access
		for _, s := range environment.settings() {
			// A file of variables that was saved on Windows leaves its line ends in them.
			*s.value = strings.TrimRight(os.Getenv(s.variable), "\r\n")
		}
		a.inherit(environment)
	}
	if err := a.inheritContext(); err != nil {
		return Login{}, err
	}
	creds, err := readCredentials(a.Creds)
	if err != nil {
		return Login{}, err
	}
	l := Login{Server: cmp.Or(a.Server, strings.Join(creds.Servers, ","), nats.DefaultURL), Grant: creds.Grant}
	l.Anonymous = !a.logsIn() && a.Cert == "" && !strings.Contains(l.Server, "@")
	l.Secrets = slices.DeleteFunc([]string{a.Creds, a.NKey, a.Key, a.secretContext}, func(path string) bool { return path == "" })
	l.Options, err = a.options(creds)
	if err != nil {
		return Login{}, err
	}
	// Options read their files when they are applied, so this is where a bad one shows.
	var trial nats.Options
	for _, option := range l.Options {
		if err := option(&trial); err != nil {
			return Login{}, err
		}
	}
	return l, nil
}

func (a Access) logsIn() bool { return a.Creds+a.NKey+a.User+a.Token != "" }

// inherit fills a's gaps. A way of logging in is taken whole or not at all, so
// that one named on the command line replaces another in the environment.
func (a *Access) inherit(from Access) {
	if !a.logsIn() {
		a.Creds, a.NKey, a.User, a.Token = from.Creds, from.NKey, from.User, from.Token
	}
	if a.User != "" || !a.logsIn() {
		a.Password = cmp.Or(a.Password, from.Password)
	}
	a.Server = cmp.Or(a.Server, from.Server)
	a.Context = cmp.Or(a.Context, from.Context)
	a.Cert = cmp.Or(a.Cert, from.Cert)
	a.Key = cmp.Or(a.Key, from.Key)
	a.CA = cmp.Or(a.CA, from.CA)
	a.TLSFirst = a.TLSFirst || from.TLSFirst
}

func (a Access) options(creds credentials) ([]nats.Option, error) {
	var opts []nats.Option
	switch {
	case a.Creds != "" && a.NKey != "":
		return nil, errors.New("use either a credentials file or an nkey")
	case (a.Cert == "") != (a.Key == ""):
		return nil, errors.New("a client certificate needs both --tlscert and --tlskey")
	case a.Password != "" && a.User == "":
		return nil, errors.New("a password needs --user")
	case a.Creds != "":
		opts = append(opts, credentialsOption(a.Creds))
	case a.NKey != "":
		nkey, err := nkeyOption(a.NKey)
		if err != nil {
			return nil, fmt.Errorf("read the nkey %s: %w", a.NKey, err)
		}
		opts = append(opts, nkey)
	}
	if a.Password != "" {
		opts = append(opts, nats.UserInfo(a.User, a.Password))
	} else if token := cmp.Or(a.Token, a.User); token != "" {
		opts = append(opts, nats.Token(token))
	}
	if a.CA == "" && creds.authorities != nil {
		opts = append(opts, nats.Secure(&tls.Config{MinVersion: tls.VersionTLS12, RootCAs: creds.authorities}))
	}
	if a.CA != "" || a.Cert != "" {
		opts = append(opts, nats.ClientTLSConfig(certificateReader(a.Cert, a.Key), authorityReader(a.CA)))
	}
	if a.TLSFirst {
		opts = append(opts, nats.TLSHandshakeFirst())
	}
	return opts, nil
}
