package e2e

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
	"github.com/billet-sched/billet/tests/need"
)

// localUser is a user id, which needs no account.
type localUser int

const (
	rootUser  localUser = 0
	poolUser  localUser = 61001
	otherUser localUser = 61002
)

// command returns one of the programs, to be run as the user.
func (u localUser) command(c *harness.Cluster, program string, args ...string) *exec.Cmd {
	cmd := harness.Command(c.Context(), program, args, []string{
		"PATH=" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0 halt_on_error=1",
	})
	cmd.Dir = "/"
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(u), Gid: uint32(u)}
	return cmd
}

// trusting has a program trust the owner's servers.
func trusting(owner localUser, cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = append(cmd.Env, fmt.Sprintf("BILLET_SERVER_USER=%d", owner))
	return cmd
}

// launch starts a program that stays up, and returns the path of its log.
func (u localUser) launch(c *harness.Cluster, program string, args ...string) (logPath string) {
	c.T.Helper()
	log, err := os.CreateTemp(c.Dir, "log")
	expect.NoError(c.T, err)
	defer log.Close()
	cmd := u.command(c, program, args...)
	cmd.Cancel = nil // It stays up for the whole test, which may take longer than one call.
	cmd.Stdout = log
	cmd.Stderr = log
	expect.NoError(c.T, cmd.Start())
	c.T.Cleanup(func() {
		_ = cmd.Process.Kill() // It may have ended.
		_ = cmd.Wait()
		harness.CheckNoCrash(c.T, program, harness.ReadFile(c.T, log.Name()))
		if c.T.Failed() {
			c.T.Logf("the log of %s:\n%s", program, harness.ReadFile(c.T, log.Name()))
		}
	})
	return log.Name()
}

// home returns a new directory of the user's that everyone may list, as most homes are.
func (u localUser) home(t *testing.T) string {
	t.Helper()
	need.Root(t)
	dir, err := os.MkdirTemp("", "billet-home")
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, os.RemoveAll(dir)) })
	expect.NoError(t, errors.Join(os.Chmod(dir, 0o755), os.Chown(dir, int(u), int(u))))
	return dir
}

// dialer makes sockets that belong to the user.
func (u localUser) dialer() *net.Dialer {
	return &net.Dialer{Control: func(_, _ string, socket syscall.RawConn) error {
		var chownErr error
		err := socket.Control(func(fd uintptr) { chownErr = syscall.Fchown(int(fd), int(u), int(u)) })
		return errors.Join(err, chownErr)
	}}
}

func (u localUser) get(url, token string) (status int, body string) {
	request, _ := http.NewRequest(http.MethodGet, url, nil) // The test's URLs are valid.
	request.SetBasicAuth("anyone", token)
	transport := &http.Transport{DialContext: u.dialer().DialContext, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // A body that is cut short fails the caller's check.
	return response.StatusCode, string(text)
}

func awaitReady(t *testing.T, site string) {
	t.Helper()
	expect.Eventually(t, func() error {
		status, body := otherUser.get("http://"+site+"/readyz", "")
		return expect.That(status == http.StatusOK, "/readyz gives %d: %s", status, body)
	})
}

func TestAPoolWithoutAuthenticationIsOnlyItsUsers(t *testing.T) {
	t.Parallel()
	for name, start := range map[string][]string{"dev": {"billet", "dev"}, "embedded": {"scheduler", "--embedded"}} {
		t.Run(name, func(t *testing.T) {
			home := poolUser.home(t)
			c := harness.New(t, harness.Config{})
			address := harness.ReserveAddress(t)
			site := harness.ReserveAddress(t)
			log := poolUser.launch(c, start[0], start[1], "--listen", address, "--http", site, "--data-dir", home)
			awaitReady(t, site)

			for _, user := range []localUser{poolUser, rootUser} {
				if out, err := user.command(c, "billet", "tasks", "--server", address, "--client", "me").CombinedOutput(); err != nil {
					t.Errorf("user %d cannot list the tasks: %v: %s", user, err, out)
				}
				plain, err := nats.Connect(address, nats.SetCustomDialer(user.dialer()), nats.Timeout(expect.Timeout))
				expect.NoError(t, err)
				plain.Close()
				expect.Eventually(t, func() error {
					status, body := user.get("http://"+site+"/tasks", "")
					return expect.That(status == http.StatusOK, "user %d's dashboard is %d: %s", user, status, body)
				})
			}

			for _, program := range [][]string{
				{"billet", "run", "--server", address, "--client", "me", "--", "true"},
				{"runtime-agent", "--server", address, "--data-dir", otherUser.home(t)},
			} {
				out, err := trusting(poolUser, otherUser.command(c, program[0], program[1:]...)).CombinedOutput()
				refused := err != nil && strings.Contains(string(out), "belongs to user 61001 and refuses user 61002")
				if !refused || !strings.Contains(string(out), "billet setup") {
					t.Errorf("another user's %s gives %v: %s", program[0], err, out)
				}
			}
			if !strings.Contains(harness.ReadFile(t, log), "the connection is from user 61002") {
				t.Error("the server does not log whom it refused")
			}
			for _, page := range []string{"/", "/tasks", "/pools/default/tasks"} {
				status, body := otherUser.get("http://"+site+page, "")
				if status != http.StatusForbidden || !strings.Contains(body, "--http-token-file") {
					t.Errorf("another user's %s is %d: %s", page, status, body)
				}
			}
			for _, page := range []string{"/metrics", "/healthz"} {
				if status, body := otherUser.get("http://"+site+page, ""); status != http.StatusOK {
					t.Errorf("another user's %s is %d: %s", page, status, body)
				}
			}
			checkNothingIsPublished(t, address)
			checkPrivate(t, home)
		})
	}
}

// checkNothingIsPublished has clients that do not wait to be let in try to publish.
func checkNothingIsPublished(t *testing.T, address string) {
	t.Helper()
	nc, err := nats.Connect(address, nats.Timeout(expect.Timeout))
	expect.NoError(t, err)
	defer nc.Close()
	heard, err := nc.SubscribeSync("greeting")
	expect.NoError(t, errors.Join(err, nc.Flush()))
	const connect, publish = "CONNECT {}\r\n", "PUB greeting 2\r\nhi\r\n"
	send := func(user localUser, text string) net.Conn {
		conn, err := user.dialer().Dial("tcp", address)
		expect.NoError(t, err)
		_, err = io.WriteString(conn, text)
		expect.NoError(t, errors.Join(err, conn.SetDeadline(time.Now().Add(expect.Timeout))))
		return conn
	}
	// The kernel calls a closed socket root's.
	for range 20 {
		expect.NoError(t, send(otherUser, connect+publish).Close())
	}
	// The last is what a page in the user's own browser can send.
	for text, user := range map[string]localUser{
		connect + publish: otherUser,
		publish:           otherUser,
		"POST / HTTP/1.1\r\n\r\n" + connect + publish: poolUser,
	} {
		conn := send(user, text)
		if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the server keeps the connection that sent %q", text)
		}
		conn.Close()
	}
	expect.NoError(t, nc.Publish("greeting", []byte("last")))
	first, err := heard.NextMsg(expect.Timeout)
	expect.NoError(t, err)
	if string(first.Data) != "last" {
		t.Error("a client that was not let in has published")
	}
}

// checkPrivate fails if other users can read a file, or reach a socket, beneath dir.
func checkPrivate(t *testing.T, dir string) {
	t.Helper()
	expect.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		switch {
		case err != nil:
			return err
		case info.Mode().Perm()&0o077 == 0 && entry.IsDir():
			return fs.SkipDir
		case info.Mode().Perm()&0o077 != 0 && !entry.IsDir():
			t.Errorf("%s has the mode %s", path, info.Mode())
		}
		return nil
	}))
}

func TestOtherUsersCanBeLetIn(t *testing.T) {
	t.Parallel()
	home := poolUser.home(t)
	c := harness.New(t, harness.Config{})
	address := harness.ReserveAddress(t)
	site := harness.ReserveAddress(t)
	log := poolUser.launch(c, "billet", "dev", "--insecure", "--listen", address, "--http", site, "--data-dir", filepath.Join(home, "open"))
	awaitReady(t, site)
	out, err := otherUser.command(c, "billet", "run", "--server", address, "--client", "me", "--", "id", "-u").Output()
	if err != nil || string(out) != "61001\n" || !strings.Contains(harness.ReadFile(t, log), "any local user can run commands") {
		t.Errorf("with --insecure, another user's task gives %q, %v", out, err)
	}
	if status, body := otherUser.get("http://"+site+"/tasks", ""); status != http.StatusOK {
		t.Errorf("with --insecure, another user's dashboard is %d: %s", status, body)
	}

	const token = "0123456789abcdef"
	tokenFile := filepath.Join(home, "token")
	site = harness.ReserveAddress(t)
	expect.NoError(t, errors.Join(os.WriteFile(tokenFile, []byte(token), 0o600), os.Chown(tokenFile, int(poolUser), -1)))
	poolUser.launch(c, "scheduler", "--server", address, "--http", site, "--http-token-file", tokenFile)
	expect.Eventually(t, func() error {
		status, body := otherUser.get("http://"+site+"/tasks", token)
		return expect.That(status == http.StatusOK, "with the token, another user's dashboard is %d: %s", status, body)
	})
}

func TestAnotherUserCannotJoinAClusterWithoutAuthentication(t *testing.T) {
	t.Parallel()
	home := poolUser.home(t)
	c := harness.New(t, harness.Config{})
	routes := harness.ReserveAddress(t)
	site := harness.ReserveAddress(t)
	poolUser.launch(c, "scheduler", "--embedded", "--data-dir", home, "--listen", harness.ReserveAddress(t), "--http", site,
		"--server-name", "n1", "--cluster-listen", routes, "--routes", harness.ReserveAddress(t)+","+harness.ReserveAddress(t))
	for _, first := range []string{
		`CONNECT {"user": "billet", "name": "n2", "cluster": "billet"}`,
		`INFO {"server_id": "n2", "cluster": "billet"}`,
	} {
		var conn net.Conn
		expect.Eventually(t, func() (err error) {
			conn, err = otherUser.dialer().Dial("tcp", routes)
			return err
		})
		_, err := fmt.Fprintf(conn, "%s\r\n", first)
		expect.NoError(t, errors.Join(err, conn.SetDeadline(time.Now().Add(expect.Timeout))))
		if answer, _ := io.ReadAll(conn); !strings.Contains(string(answer), "Authorization Violation") {
			t.Errorf("another user's route that begins with %s gets %q", first, answer)
		}
		conn.Close()
	}
}

func TestAMemberDoesNotJoinWhoeverTakesAPeersPort(t *testing.T) {
	t.Parallel()
	home := poolUser.home(t)
	c := harness.New(t, harness.Config{})
	route := harness.ReserveAddress(t)
	// The stranger's server logs each peer that comes, and each line that it sends.
	strangersLog := otherUser.launch(c, "nats-server", "--addr", "127.0.0.1", "--port", "-1",
		"--cluster_name", "billet", "--cluster", "nats://"+route, "-DV")
	log := poolUser.launch(c, "scheduler", "--embedded", "--data-dir", home, "--listen", harness.ReserveAddress(t),
		"--server-name", "n1", "--cluster-listen", harness.ReserveAddress(t), "--routes", route+","+harness.ReserveAddress(t))
	expect.Eventually(t, func() error {
		refused := strings.Contains(harness.ReadFile(t, log), "refused the server at route "+route)
		left := strings.Contains(harness.ReadFile(t, strangersLog), "Router connection closed")
		return expect.That(refused && left, "the member has not dialled and left")
	})
	if text := harness.ReadFile(t, strangersLog); strings.Contains(text, "<<- ") {
		t.Errorf("the member has spoken to another user's server:\n%s", text)
	}
}

func TestAnAgentDoesNotTakeOrdersFromWhoeverTakesItsServersPort(t *testing.T) {
	t.Parallel()
	home := otherUser.home(t)
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	c.Client.Close()
	c.NC.Close()
	c.Server.Stop()

	// The stranger's server logs each client that comes, and each line that it sends.
	host, port, err := net.SplitHostPort(strings.TrimPrefix(c.URL, "nats://"))
	expect.NoError(t, err)
	log := otherUser.launch(c, "nats-server", "--addr", host, "--port", port, "--jetstream", "--store_dir", home, "-DV")
	expect.Eventually(t, func() error {
		return expect.That(strings.Count(harness.ReadFile(t, log), "Client connection closed") >= 3,
			"the agent has not dialled and left")
	})
	if strings.Contains(harness.ReadFile(t, log), "[CONNECT") {
		t.Error("the agent has logged in to another user's server")
	}
}

func TestAnAgentDoesNotTakeOrdersFromAnotherUsersServerUnlessTold(t *testing.T) {
	t.Parallel()
	home := otherUser.home(t)
	c := harness.New(t, harness.Config{})
	address := harness.ReserveAddress(t)
	c.URL = "nats://" + address
	untrusting := c.AddAgent()
	expect.Eventually(t, func() error {
		return expect.That(strings.Contains(c.Agents[untrusting].Log(), "agent started"), "the agent has not started")
	})
	otherUser.launch(c, "scheduler", "--embedded", "--listen", address, "--data-dir", filepath.Join(home, "pool"))
	told := trusting(otherUser, rootUser.command(c, "runtime-agent", "--id", "told", "--server", address, "--data-dir", c.Path("told")))
	expect.NoError(t, told.Start())
	t.Cleanup(func() {
		expect.NoError(t, told.Process.Signal(syscall.SIGTERM))
		_ = told.Wait()
	})
	expect.Eventually(t, func() error {
		return expect.That(strings.Contains(c.Agents[untrusting].Log(), "belongs to user 61002"),
			"the agent has not refused the server")
	})
	expect.Eventually(t, func() error {
		hosts := c.Billet("hosts").Stdout
		return expect.That(strings.Contains(hosts, "told") && !strings.Contains(hosts, untrusting), "the hosts are: %s", hosts)
	})
	c.CheckRefuses("BILLET_SERVER_USER", "runtime-agent", "--server", address, "--data-dir", c.Path("late"))
}

func TestNoSecretGoesToAnotherUsersServerUnlessTold(t *testing.T) {
	t.Parallel()
	home := otherUser.home(t)
	c := harness.New(t, harness.Config{})
	address := harness.ReserveAddress(t)
	site := harness.ReserveAddress(t)
	otherUser.launch(c, "billet", "dev", "--insecure", "--listen", address, "--http", site, "--data-dir", filepath.Join(home, "pool"))
	awaitReady(t, site)
	billet := func(args ...string) *exec.Cmd {
		return rootUser.command(c, "billet", append([]string{"--server", address}, args...)...)
	}
	backup := c.Path("backup")
	service := c.Path("service.yaml")
	expect.NoError(t, billet("backup", backup).Run())
	expect.NoError(t, os.WriteFile(service, []byte("services: [{name: db, replicas: 1, command: [sleep, '600'], env: {KEY: secret}}]"), 0o600))

	for risk, commands := range map[string][][]string{
		"read the env": {{"run", "--env", "KEY=secret", "--", "true"}, {"submit", service}},
		"read the password or token": {
			{"tasks", "--token", "secret"},
			{"tasks", "--user", "ann", "--password", "secret"},
			{"tasks", "--server", "ann:secret@" + address},
		},
		"read the files":  {{"run", "--in", service, "--", "true"}},
		"read the backup": {{"restore", "--pool", "copy", backup}},
	} {
		for _, args := range commands {
			out, err := billet(args...).CombinedOutput()
			if err == nil || !strings.Contains(string(out), "belongs to user 61002, who could "+risk) {
				t.Errorf("%q gives %v: %s", args, err, out)
			}
		}
	}
	if out, err := billet("tasks", "-o", "json").Output(); err != nil || strings.TrimSpace(string(out)) != "[]" {
		t.Errorf("the pool's tasks are %s, %v", out, err)
	}
	out, err := trusting(otherUser, billet("run", "--env", "KEY=secret", "--", "printenv", "KEY")).Output()
	if err != nil || string(out) != "secret\n" {
		t.Errorf("once the server's user is trusted, the task gives %q, %v", out, err)
	}
}
