package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

func TestCredentialsComeAndGoWhileTheServerRuns(t *testing.T) {
	t.Parallel()
	c := harness.StartSecured(t, false)
	dir := c.Path("secure")
	stale := harness.ReadFile(t, c.Path("secure/servers/n1/accounts.conf"))
	c.MustRun("billet", "setup", "add", dir, "host", "h3")
	c.MustRun("billet", "setup", "add", dir, "worker", "standby")
	c.AddHost("h3")
	standby := c.AddWorker("--creds", c.Creds("workers/standby"))
	c.Submit(harness.OnHost("h3", c.QuickTask("new")))
	c.Finish("new")
	c.AwaitWorkers()

	// Revoking removes the set-up's copy, and the holder has another.
	for _, name := range []string{"clients/bob", "hosts/h3", "workers/standby"} {
		expect.NoError(t, os.Link(c.Creds(name), c.Creds(filepath.Base(name)+"-copy")))
	}
	bob := c.Dial(c.URL, "bob-copy", bus.AsClient("bob"))
	c.Agents["h3"].ExitExpected = true
	standby.ExitExpected = true
	for _, holder := range [][]string{{"submitter", "bob"}, {"host", "h3"}, {"worker", "standby"}} {
		out := c.MustRun("billet", "setup", "revoke", dir, holder[0], holder[1]).Stdout
		if !strings.Contains(out, strings.Join(holder, " ")+" are revoked") {
			t.Errorf("revoking %s says %q", holder, out)
		}
	}
	for _, name := range []string{"hosts/h3", "workers/standby"} {
		expect.NoError(t, os.Link(c.Creds(filepath.Base(name)+"-copy"), c.Creds(name)))
	}
	expect.Eventually(t, func() error { return expect.That(!bob.IsConnected(), "bob is still connected") })
	for _, p := range []*harness.Process{c.Agents["h3"], standby} {
		expect.Eventually(t, func() error { return expect.That(!p.Running(), "%s goes on with revoked credentials", p.Name) })
		if !strings.Contains(p.Log(), "revoked") {
			t.Errorf("%s does not say why it ended", p.Name)
		}
	}

	// Revoking a worker rewrites the account that all others import from.
	c.Submit(harness.OnHost("h1", c.QuickTask("meanwhile")))
	c.AwaitState("meanwhile", api.Succeeded)

	// A server whose copy of the set-up is older than the revocation does not forget it.
	c.Server.Stop()
	c.WriteFile("secure/servers/n1/accounts.conf", stale)
	if r := c.MustRun("billet", "setup", "add", dir, "submitter", "bob"); !strings.Contains(r.Stderr, "billet setup push") {
		t.Errorf("with no server, setup add said %q", r.Stderr)
	}
	c.Server.Start()
	c.Dial(c.URL, "clients/bob", bus.AsClient("bob"))
	c.CheckRefuses("revoked", "billet", "--creds", c.Creds("bob-copy"), "tasks")
	c.MustRun("billet", "setup", "push", dir)
	c.Submit(harness.OnHost("h1", c.QuickTask("later")))
	c.AwaitState("later", api.Succeeded)
}

func TestRefusedLoginsEndAtOnce(t *testing.T) {
	t.Parallel()
	c := harness.StartSecured(t, false)
	c.MustRun("billet", "setup", c.Path("other"), "--servers", strings.TrimPrefix(c.URL, "tls://"))
	ca := c.Path("secure/ca.pem")
	for program, args := range map[string][]string{
		"billet":        {"tasks"},
		"scheduler":     nil,
		"runtime-agent": {"--data-dir", c.Path("unused")},
	} {
		c.CheckRefuses("certificate is not trusted", program, append(args, "--server", c.URL)...)
		c.CheckRefuses("wants other credentials", program, append(args, "--server", c.URL, "--tlsca", ca)...)
	}
	foreign := c.Path("other/clients/admin.creds")
	c.CheckRefuses("wants other credentials", "billet", "tasks", "--creds", foreign, "--tlsca", ca)
	// The server looks for an unknown account for longer than this client waits for a login.
	login, err := bus.Access{Creds: foreign, CA: ca, Alone: true}.Resolve()
	expect.NoError(t, err)
	expect.Eventually(t, func() error {
		_, err := login.Connect(bus.AsClient("admin"), nats.Timeout(time.Second))
		return expect.That(errors.Is(err, nats.ErrAuthorization), "an impatient client is told: %v", err)
	})
	c.CheckRefuses("a worker's are needed", "scheduler", "--creds", c.Creds("clients/admin"))
	c.CheckRefuses("a host's are needed", "runtime-agent", "--creds", c.Creds("clients/admin"))
	c.CheckRefuses("are a worker's", "runtime-agent", "--creds", c.Creds("servers/n1/worker"))
	c.CheckRefuses("not for pool other", "billet", "tasks", "--creds", c.Creds("clients/ann"), "--pool", "other")
	c.CheckRefuses("do not let client reader", "billet", "--creds", c.Creds("clients/reader"), "run", "--", "true")

	contexts := c.Path(".config/nats/context")
	expect.NoError(t, os.MkdirAll(contexts, 0o700))
	expect.NoError(t, errors.Join(
		os.WriteFile(contexts+"/work.json", fmt.Appendf(nil, `{"url": %q, "creds": "~/secure/clients/ann.creds"}`, c.URL), 0o600),
		os.WriteFile(contexts+".txt", []byte("work\n"), 0o600)))
	if r := c.MustRun("billet", "hosts"); !strings.Contains(r.Stdout, "h1") {
		t.Errorf("with a selected context, billet hosts gave %+v", r)
	}
}

func TestAServerWithoutAuthenticationStaysOnLoopback(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Config{})
	embedded := []string{"--embedded", "--data-dir", c.Path("store")}
	c.CheckRefuses("--insecure", "scheduler", append(embedded, "--listen", "0.0.0.0:0")...)
	c.CheckRefuses("--insecure", "scheduler", append(embedded, "--listen", "127.0.0.1:0",
		"--server-name", "n1", "--cluster-listen", "[::]:0", "--routes", harness.ReserveAddress(t))...)
	c.CheckRefuses("--insecure", "billet", "dev", "--listen", "0.0.0.0:0")

	address := harness.ReserveAddress(t)
	c.Workers = append(c.Workers, c.Launch("open", "scheduler", append(embedded, "--listen", address)))
	if log := c.Writer().Log(); !strings.Contains(log, "without authentication: only ") {
		t.Errorf("the server does not say whom it lets in:\n%s", log)
	}
	// Credentials must not go to a server that cannot prove itself.
	c.MustRun("billet", "setup", c.Path("secure"), "--servers", address)
	c.CheckRefuses("the server has no TLS", "billet", "tasks", "--creds", c.Path("secure/clients/admin.creds"))
	c.Workers[0].Stop()
	c.CheckRefuses("holds pools made without a set-up", "scheduler", append(embedded, "--setup", c.Path("secure"))...)
}

func TestAProgramThatIsDeniedItsSubjectsEnds(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Config{})
	address := harness.ReserveAddress(t)
	c.LaunchServer("nats", fmt.Sprintf(`listen: %q
jetstream {store_dir: %q}
authorization {users: [{user: u, password: p, permissions: {publish: "nothing"}}]}`, address, c.Path("store")))
	url := "nats://u:p@" + address
	expect.Eventually(t, func() error {
		nc, err := nats.Connect(url)
		nc.Close()
		return err
	})
	c.CheckRefuses("Permissions Violation", "scheduler", "--server", url)
	c.CheckRefuses("Permissions Violation", "runtime-agent", append(harness.Consent(), "--server", url, "--data-dir", c.Path("h1"))...)
	c.CheckRefuses("Permissions Violation", "billet", "tasks", "--server", address, "--user", "u", "--password", "p")
	harness.StopSupervisor(t, c.Path("h1"))
}
