package setup

import (
	"crypto/tls"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/billet-sched/billet/pkg/bus"
)

func planFor(servers ...string) Plan {
	return Plan{Servers: servers, Pools: []string{"a", "b"}, Administrators: []string{"admin"}}
}

func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	if err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		if must(entry.Info()).Mode().Perm()&0o077 != 0 {
			t.Errorf("others have access to %s", path)
		}
		if !entry.IsDir() {
			files[path] = string(must(os.ReadFile(path)))
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	return files
}

func TestNothingIsReplacedOrOpenToOthers(t *testing.T) {
	dir := t.TempDir()
	odd := Holder{bus.SubmitterRole, "../../o'brien@corp"}
	s := must(Create(dir, planFor("head"), []Holder{{bus.HostRole, "h1"}, odd}))
	before := contents(t, dir)
	if path := s.Credentials(odd); filepath.Dir(path) != filepath.Join(dir, "clients") || before[path] == "" {
		t.Errorf("a name with slashes has led to %s", path)
	}
	if _, err := Create(dir, planFor("head"), nil); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Errorf("creating it again gave %v", err)
	}
	for want, h := range map[string]Holder{
		"h1 has credentials already": {bus.HostRole, "h1"}, "corp has credentials already": {bus.ReaderRole, odd.Name},
		"n1 has credentials already": {bus.WorkerRole, "n1"}, "is an administrator": {bus.ReaderRole, "admin"},
		"named twice": {bus.HostRole, "new"}, `contains "*"`: {bus.HostRole, "*"}, `contains ">"`: {bus.ReaderRole, ">"}, "unknown role": {"root", "x"},
	} {
		if _, err := must(Open(dir)).Add([]Holder{{bus.HostRole, "new"}, h}, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("adding %v gave %v, want %q", h, err, want)
		}
	}
	if _, err := s.Revoke(t.Context(), []Holder{{bus.HostRole, "h1"}, {bus.HostRole, "h2"}}); err == nil {
		t.Error("a host that was never added was revoked")
	}
	if _, err := s.Revoke(t.Context(), []Holder{{bus.ReaderRole, odd.Name}}); err == nil || !strings.Contains(err.Error(), "is a submitter, not a reader") {
		t.Errorf("revoking a submitter as a reader gave %v", err)
	}
	for path, text := range contents(t, dir) {
		if before[path] != text {
			t.Errorf("%s has changed", path)
		}
	}
}

func TestABadPlanLeavesNothing(t *testing.T) {
	for want, servers := range map[string][]string{
		"three or more": {"a", "b"}, "named twice": {"a", "b", "a:4222"}, "use HOST or HOST:PORT": {`a"b`},
		"as other machines reach it": {"0.0.0.0"}, `"nats://a:1"`: {"nats://a:1"}, "choose a lower one": {"a:65000", "b", "c"}, "host id is empty": {"a"},
	} {
		dir := t.TempDir()
		if _, err := Create(dir, planFor(servers...), []Holder{{bus.HostRole, ""}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", servers, err, want)
		}
		if left := must(os.ReadDir(dir)); len(left) > 0 {
			t.Errorf("%q left %v", servers, left)
		}
	}
}

func TestTheConfigurationOfAClustersServer(t *testing.T) {
	s := must(Create(t.TempDir(), planFor("head-1", "head-2:5000", "2001:db8::1"), nil))
	t.Chdir(s.ServerDirs()[1])
	opts := must(server.ProcessConfigFile("nats.conf"))
	defer opts.AccountResolver.Close()
	if opts.Host != "0.0.0.0" || opts.Port != 5000 || !opts.SyncAlways || opts.MaxPayload != 8<<20 || opts.TLSConfig == nil || len(opts.TrustedOperators) != 1 {
		t.Errorf("towards clients: %+v", opts)
	}
	if c := opts.Cluster; c.Port != 7000 || c.TLSConfig.ClientAuth != tls.RequireAndVerifyClientCert || c.TLSConfig.RootCAs == nil {
		t.Errorf("towards peers: %+v", c)
	}
	if len(opts.Routes) != 2 || opts.Routes[0].Host != "head-1:6222" || opts.Routes[1].Host != "[2001:db8::1]:6222" {
		t.Errorf("the routes are %v", opts.Routes)
	}
}

func TestANewerFormatIsRefusedByName(t *testing.T) {
	s := must(Create(t.TempDir(), planFor("head"), nil))
	if err := os.WriteFile(s.path(planFile), []byte(`{"version": 2, "servers": {}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(s.dir); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}
