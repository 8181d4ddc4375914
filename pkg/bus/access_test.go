package bus_test

import (
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	secure "github.com/billet-sched/billet/internal/setup"
	"github.com/billet-sched/billet/pkg/bus"
)

// home gives the test a home with these files, and none of the nats tool's variables.
func home(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "NATS_") || name == "XDG_CONFIG_HOME" {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", dir)
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func generate(dir, server string) string {
	s := must(secure.Create(dir, secure.Plan{Servers: []string{server}, Pools: []string{"Prod"}, Administrators: []string{"Ann"}}, nil))
	return s.Credentials(secure.Holder{Role: bus.SubmitterRole, Name: "Ann"})
}

func TestWhereSettingsComeFrom(t *testing.T) {
	creds := generate(t.TempDir(), "head")
	// As an editor on Windows would save it.
	resaved := filepath.Join(t.TempDir(), "resaved.creds")
	if err := os.WriteFile(resaved, []byte(strings.ReplaceAll(string(must(os.ReadFile(creds))), "\n", "\r\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		access bus.Access
		env    []string
		want   string
	}{
		"the selected context":     {want: "nats://a:4222,nats://b:4222 u:p"},
		"one of its servers":       {access: bus.Access{Server: "b"}, want: "b u:p"},
		"another server":           {access: bus.Access{Server: "c"}, want: "c :"},
		"another by environment":   {env: []string{"NATS_URL=c"}, want: "c :"},
		"a named context":          {access: bus.Access{Context: "other", Server: "c"}, want: "c : token=t"},
		"a context by environment": {env: []string{"NATS_CONTEXT=other"}, want: "tls://o : token=t"},
		"a flag over a variable":   {access: bus.Access{Server: "c", User: "me"}, env: []string{"NATS_URL=d", "NATS_CREDS=absent", "NATS_PASSWORD=x"}, want: "c me:x"},
		"a user as a token":        {access: bus.Access{Server: "c", User: "t"}, want: "c : token=t"},
		"generated credentials":    {env: []string{"NATS_CREDS=" + creds}, want: "tls://head:4222 : tls Ann in Prod"},
		"with Windows line ends":   {access: bus.Access{Creds: resaved}, want: "tls://head:4222 : tls Ann in Prod"},
		"variables from Windows":   {env: []string{"NATS_URL=c\r", "NATS_TOKEN=t\r"}, want: "c : token=t"},
		"alone":                    {access: bus.Access{Alone: true}, env: []string{"NATS_URL=d", "NATS_TOKEN=t"}, want: nats.DefaultURL + " :"},
		"an unknown context":       {access: bus.Access{Context: "absent"}, want: `context "absent" of the nats tool`},
		"a context that needs nsc": {access: bus.Access{Context: "nsc"}, want: "not supported"},
		"missing credentials":      {access: bus.Access{Creds: "absent"}, want: "read the credentials"},
		"a CA as credentials":      {access: bus.Access{Creds: filepath.Join(creds, "../../ca.pem")}, want: "is not a NATS credentials file"},
		"half a certificate":       {access: bus.Access{Cert: "c"}, want: "both --tlscert and --tlskey"},
		"a missing CA":             {access: bus.Access{CA: "absent"}, want: "open absent"},
	} {
		t.Run(name, func(t *testing.T) {
			home(t, map[string]string{
				".config/nats/context.txt":        "work\r\n",
				".config/nats/context/work.json":  `{"url": "nats://a:4222,nats://b:4222", "user": "u", "password": "p"}`,
				".config/nats/context/other.json": `{"url": "tls://o", "token": "t"}`,
				".config/nats/context/nsc.json":   `{"nsc": "nsc://a/b/c"}`,
			})
			for _, pair := range c.env {
				name, value, _ := strings.Cut(pair, "=")
				t.Setenv(name, value)
			}
			login, err := c.access.Resolve()
			if got := describe(login); err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %q and %v, want %q", got, err, c.want)
			}
		})
	}
}

func describe(login bus.Login) string {
	var o nats.Options
	for _, option := range login.Options {
		_ = option(&o)
	}
	text := fmt.Sprintf("%s %s:%s", login.Server, o.User, o.Password)
	if o.Token != "" {
		text += " token=" + o.Token
	}
	if o.Secure {
		text += " tls " + login.Grant.Name + " in " + login.Grant.Pool()
	}
	return text
}

func TestWaysOfLoggingIn(t *testing.T) {
	key := must(nkeys.CreateUser())
	dir := home(t, map[string]string{"user.nk": string(must(key.Seed()))})
	generate(filepath.Join(dir, "s"), "127.0.0.1")
	files := filepath.Join(dir, "s/servers/n1") + "/"
	verifying := func(first bool) *server.Options {
		config := must(server.GenTLSConfig(&server.TLSConfigOpts{CertFile: files + "cert.pem", KeyFile: files + "key.pem", CaFile: files + "ca.pem"}))
		config.ClientAuth = tls.RequireAndVerifyClientCert
		return &server.Options{TLSConfig: config, TLSHandshakeFirst: first}
	}
	certified := bus.Access{CA: files + "ca.pem", Cert: files + "cert.pem", Key: files + "key.pem"}
	early := certified
	early.TLSFirst = true
	for name, c := range map[string]struct {
		server      *server.Options
		right, bare bus.Access
		inURL       string
	}{
		"password":          {server: &server.Options{Username: "u", Password: "p"}, right: bus.Access{User: "u", Password: "p"}},
		"password in a URL": {server: &server.Options{Username: "u", Password: "p"}, inURL: "u:p@"},
		"token":             {server: &server.Options{Authorization: "t"}, right: bus.Access{Token: "t"}},
		"token in a URL":    {server: &server.Options{Authorization: "t"}, inURL: "t@"},
		"nkey":              {server: &server.Options{Nkeys: []*server.NkeyUser{{Nkey: must(key.PublicKey())}}}, right: bus.Access{NKey: dir + "/user.nk"}},
		"certificate":       {server: verifying(false), right: certified, bare: bus.Access{CA: certified.CA}},
		"TLS first":         {server: verifying(true), right: early, bare: bus.Access{TLSFirst: true}},
	} {
		t.Run(name, func(t *testing.T) {
			c.server.Host, c.server.Port = "127.0.0.1", server.RANDOM_PORT
			c.server.NoSigs = true
			c.server.TLSTimeout, c.server.AuthTimeout = 60, 60
			ns := must(server.NewServer(c.server))
			ns.Start()
			defer ns.Shutdown()
			if !ns.ReadyForConnections(time.Minute) {
				t.Fatal("the server did not start")
			}
			c.right.Server, c.bare.Server = "nats://"+c.inURL+ns.Addr().String(), ns.Addr().String()
			must(must(c.right.Resolve()).Connect(bus.AsClient("ann"), nats.Timeout(time.Minute))).Close()

			// A host waits for a server that is away, and not for one that refuses it.
			nc, err := must(c.bare.Resolve()).Connect(bus.AsHost("h"), nats.Timeout(time.Minute))
			if err == nil {
				defer nc.Close()
				for deadline := time.Now().Add(time.Minute); !nc.IsClosed() && time.Now().Before(deadline); {
					time.Sleep(10 * time.Millisecond)
				}
				err = nc.LastError()
			}
			if bus.Explain(err) == nil {
				t.Errorf("without the credentials, a host got %v", err)
			}
		})
	}
}

func FuzzCredentialsAndContexts(f *testing.F) {
	f.Add(must(os.ReadFile(generate(f.TempDir(), "head"))))
	f.Add([]byte(`{"url": "nats://u:p@a,[::1]:5", "user": "u", "tls_first": true}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := home(t, map[string]string{".config/nats/context.txt": "c", ".config/nats/context/c.json": string(data)})
		for _, access := range []bus.Access{{Server: "a"}, {Creds: dir + "/.config/nats/context/c.json", Alone: true}} {
			if login, err := access.Resolve(); err == nil && login.Server == "" {
				t.Errorf("%q gives no server and no error", data)
			}
		}
	})
}
