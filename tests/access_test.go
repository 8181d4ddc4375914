package tests

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

func TestCredentialsComeAndGoWhileTheServerRuns(t *testing.T) {
	t.Parallel()
	c := startSecured(t, false)
	dir := c.path("secure")
	stale := readFile(t, c.path("secure/servers/n1/accounts.conf"))
	c.succeed("billet", "setup", "add", dir, "host", "h3")
	c.succeed("billet", "setup", "add", dir, "worker", "standby")
	c.addHost("h3")
	standby := c.addWorker("--creds", c.creds("workers/standby"))
	c.submit(on("h3", c.quick("new")))
	c.finish("new")
	c.awaitWorkers()

	// Revoking removes the set-up's copy, and the holder has another.
	for _, name := range []string{"clients/bob", "hosts/h3", "workers/standby"} {
		must(t, os.Link(c.creds(name), c.creds(filepath.Base(name)+"-copy")))
	}
	bob := c.dial(c.url, "bob-copy", bus.AsClient("bob"))
	c.agents["h3"].dismissed, standby.dismissed = true, true
	for _, holder := range [][]string{{"submitter", "bob"}, {"host", "h3"}, {"worker", "standby"}} {
		if out := c.succeed("billet", "setup", "revoke", dir, holder[0], holder[1]).stdout; !strings.Contains(out, strings.Join(holder, " ")+" are revoked") {
			t.Errorf("revoking %s says %q", holder, out)
		}
	}
	for _, name := range []string{"hosts/h3", "workers/standby"} {
		must(t, os.Link(c.creds(filepath.Base(name)+"-copy"), c.creds(name)))
	}
	eventually(t, func() error { return unless(!bob.IsConnected(), "bob is still connected") })
	for _, p := range []*process{c.agents["h3"], standby} {
		eventually(t, func() error { return unless(!p.running(), "%s goes on with revoked credentials", p.name) })
		if !strings.Contains(p.log(), "revoked") {
			t.Errorf("%s does not say why it ended", p.name)
		}
	}

	// Revoking a worker rewrites the account that all others import from.
	c.submit(on("h1", c.quick("meanwhile")))
	c.await("meanwhile", api.Succeeded)

	// A server whose copy of the set-up is older than the revocation does not forget it.
	c.server.stop()
	must(t, os.WriteFile(c.path("secure/servers/n1/accounts.conf"), []byte(stale), 0o600))
	if r := c.succeed("billet", "setup", "add", dir, "submitter", "bob"); !strings.Contains(r.stderr, "billet setup push") {
		t.Errorf("with no server, setup add said %q", r.stderr)
	}
	c.server.start()
	c.dial(c.url, "clients/bob", bus.AsClient("bob"))
	c.refuses("revoked", "billet", "--creds", c.creds("bob-copy"), "tasks")
	c.succeed("billet", "setup", "push", dir)
	c.submit(on("h1", c.quick("later")))
	c.await("later", api.Succeeded)
}

func TestRefusedLoginsEndAtOnce(t *testing.T) {
	t.Parallel()
	c := startSecured(t, false)
	c.succeed("billet", "setup", c.path("other"), "--servers", strings.TrimPrefix(c.url, "tls://"))
	ca := c.path("secure/ca.pem")
	for program, args := range map[string][]string{"billet": {"tasks"}, "scheduler": nil, "runtime-agent": {"--data-dir", c.path("unused")}} {
		c.refuses("certificate is not trusted", program, append(args, "--server", c.url)...)
		c.refuses("wants other credentials", program, append(args, "--server", c.url, "--tlsca", ca)...)
	}
	c.refuses("wants other credentials", "billet", "tasks", "--creds", c.path("other/clients/admin.creds"), "--tlsca", ca)
	c.refuses("a worker's are needed", "scheduler", "--creds", c.creds("clients/admin"))
	c.refuses("a host's are needed", "runtime-agent", "--creds", c.creds("clients/admin"))
	c.refuses("are a worker's", "runtime-agent", "--creds", c.creds("servers/n1/worker"))
	c.refuses("not for pool other", "billet", "tasks", "--creds", c.creds("clients/ann"), "--pool", "other")
	c.refuses("do not let client reader", "billet", "--creds", c.creds("clients/reader"), "run", "--", "true")

	contexts := c.path(".config/nats/context")
	must(t, os.MkdirAll(contexts, 0o700))
	must(t, errors.Join(
		os.WriteFile(contexts+"/work.json", fmt.Appendf(nil, `{"url": %q, "creds": "~/secure/clients/ann.creds"}`, c.url), 0o600),
		os.WriteFile(contexts+".txt", []byte("work\n"), 0o600)))
	if r := c.succeed("billet", "hosts"); !strings.Contains(r.stdout, "h1") {
		t.Errorf("with a selected context, billet hosts gave %+v", r)
	}
}

func TestAServerWithoutAuthenticationStaysOnLoopback(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{})
	embedded := []string{"--embedded", "--data-dir", c.path("store")}
	c.refuses("--insecure", "scheduler", append(embedded, "--listen", "0.0.0.0:0")...)
	c.refuses("--insecure", "scheduler", append(embedded, "--listen", "127.0.0.1:0",
		"--server-name", "n1", "--cluster-listen", "[::]:0", "--routes", reserveAddress(t))...)
	c.refuses("--insecure", "billet", "dev", "--listen", "0.0.0.0:0")

	address := reserveAddress(t)
	c.workers = append(c.workers, c.launch("open", "scheduler", append(embedded, "--listen", address)))
	if log := c.writer().log(); !strings.Contains(log, "without authentication: only ") {
		t.Errorf("the server does not say whom it lets in:\n%s", log)
	}
	// Credentials must not go to a server that cannot prove itself.
	c.succeed("billet", "setup", c.path("secure"), "--servers", address)
	c.refuses("the server has no TLS", "billet", "tasks", "--creds", c.path("secure/clients/admin.creds"))
	c.workers[0].stop()
	c.refuses("holds pools made without a set-up", "scheduler", append(embedded, "--setup", c.path("secure"))...)
}

func TestAProgramThatIsDeniedItsSubjectsEnds(t *testing.T) {
	t.Parallel()
	c, address := newCluster(t, setup{}), reserveAddress(t)
	c.launchServer("nats", fmt.Sprintf(`listen: %q
jetstream {store_dir: %q}
authorization {users: [{user: u, password: p, permissions: {publish: "nothing"}}]}`, address, c.path("store")))
	url := "nats://u:p@" + address
	eventually(t, func() error {
		nc, err := nats.Connect(url)
		nc.Close()
		return err
	})
	c.refuses("Permissions Violation", "scheduler", "--server", url)
	c.refuses("Permissions Violation", "runtime-agent", append(asRoot(), "--server", url, "--data-dir", c.path("h1"))...)
	c.refuses("Permissions Violation", "billet", "tasks", "--server", address, "--user", "u", "--password", "p")
	endSupervisor(t, c.path("h1"))
}
