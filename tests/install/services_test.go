//go:build !race

package install

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// exitSettings is the exit code after which the units do not restart.
const exitSettings = 78

// service returns the command of a unit in the extracted deb, with the paths in it and in
// its config file moved beneath that root.
func (s shell) service(unit, config string) []string {
	rooted := func(name string) string {
		text, err := os.ReadFile(s.path("root" + name))
		expect.NoError(s.t, err)
		root := s.path("root")
		return strings.NewReplacer("/usr/bin/", root+"/usr/bin/", "/etc/", root+"/etc/", "/var/", root+"/var/").Replace(string(text))
	}
	expect.NoError(s.t, os.WriteFile(s.path("root"+config), []byte(rooted(config)), 0))
	text := rooted("/usr/lib/systemd/system/" + unit)
	contains(s.t, text, "\nType=notify\n", "\nRestartPreventExitStatus="+strconv.Itoa(exitSettings)+"\n")
	_, start, _ := strings.Cut(text, "\nExecStart=")
	start, _, _ = strings.Cut(start, "\n")
	return strings.Fields(start)
}

// checkServices follows docs/install.md, and stands in for systemd.
func checkServices(s shell) {
	scheduler := s.service("billet-scheduler.service", "/etc/billet/scheduler.yaml")
	agent := s.service("billet-agent.service", "/etc/billet/agent.yaml")
	// Nothing has made the user billet-task, and only root can change to another.
	user := strconv.Itoa(os.Geteuid())
	if user == "0" {
		user = "nobody"
	}
	host := s.with("BILLET_AGENT_TASK_USER="+user, "BILLET_AGENT_MEMORY_THRESHOLD=100", "BILLET_AGENT_LABEL=cuda=12.10")

	s.refuses(exitSettings, "/etc/billet/server has no server.json: name a directory that billet setup made", scheduler...)
	host.refuses(exitSettings, "/etc/billet/host.creds; billet setup makes a file for each host", agent...)
	address := harness.ReserveAddress(s.t)
	bare := s.with("BILLET_SCHEDULER_LISTEN="+address, "BILLET_AGENT_SERVER="+address)
	bare.refuses(exitSettings, "--require-credentials: give --setup", append(scheduler, "--setup=")...)
	bare.refuses(exitSettings, "--require-credentials: give --creds", append(agent, "--creds=")...)

	billet := func(args ...string) string {
		s.t.Helper()
		return s.with("NATS_CREDS=secure/clients/ann.creds").run(append([]string{"root/usr/bin/billet"}, args...)...)
	}
	s.run("root/usr/bin/billet", "setup", "secure", "--servers", address, "--hosts", "gpu-1", "--submitters", "ann")
	s.run("sh", "-c", "install -m 600 -t root/etc/billet/server secure/servers/n1/*")
	s.run("install", "-m", "600", "secure/hosts/gpu-1.creds", "root/etc/billet/host.creds")
	s.refuses(exitSettings, "needs --http-token-file", append(scheduler, "--http=0.0.0.0:0")...)
	s.refuses(exitSettings, "a worker's are needed", scheduler[0], "--creds=secure/hosts/gpu-1.creds")
	s.refuses(exitSettings, "which is not loopback", scheduler[0], "--embedded", "--data-dir=exposed", "--listen=0.0.0.0:0")
	host.refuses(exitSettings, "--http-token-file: open none", append(agent, "--http=:0", "--http-token-file=none")...)
	s.serve(scheduler...)
	// The config file's credentials win over these.
	host = host.with("NATS_CREDS=secure/clients/ann.creds", "BILLET_AGENT_TOKEN=hush")
	stopAgent := host.serve(agent...)

	env := billet("run", "--", "env")
	contains(s.t, env, "BILLET_HOST=gpu-1\n")
	if strings.Contains(env, "hush") || strings.Contains(env, "BILLET_AGENT") || strings.Contains(env, "NATS_") {
		s.t.Errorf("a task was given the agent's variables:\n%s", env)
	}
	contains(s.t, billet("hosts", "-o", "json"), `"12.10"`)

	// The task cannot end before the agent has been replaced.
	gate := s.path("gate")
	s.run("mkfifo", "-m", "666", gate)
	billet("run", "--detach", "--id", "long", "--", "cat", gate)
	open, err := os.OpenFile(gate, os.O_WRONLY, 0)
	expect.NoError(s.t, err)
	defer open.Close()
	stopAgent()
	s.run("install", agent[0], agent[0]+".new")
	expect.NoError(s.t, os.Rename(agent[0]+".new", agent[0]))
	stopAgent = host.serve(agent...)
	_, err = open.WriteString("outlived the agent\n")
	expect.NoError(s.t, err)
	expect.NoError(s.t, open.Close())
	billet("wait", "long")
	contains(s.t, billet("logs", "long"), "outlived the agent\n")

	stopAgent()
	if user == "nobody" {
		config := filepath.Join(s.dir, "open.yaml")
		expect.NoError(s.t, os.WriteFile(config, []byte("token: hush\ndata-dir: open"), 0o644))
		host.refuses(exitSettings, "can read or change "+config, agent[0], "--config", config, "--creds", "root/etc/billet/host.creds")
		token := filepath.Join(s.dir, "token")
		expect.NoError(s.t, os.WriteFile(token, []byte(strings.Repeat("x", 16)), 0o644))
		host.refuses(exitSettings, "can read or change "+token, append(agent, "--http=:0", "--http-token-file="+token)...)
	}
}
