package compose

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// volumeFiles returns the contents of a volume by path. None of them may be open to others.
func volumeFiles(d docker, volume string) map[string]string {
	d.t.Helper()
	inspect := d.command("docker", "volume", "inspect", "--format", "{{.Mountpoint}}", "billet_"+volume)
	root := strings.TrimSpace(output(d.t, inspect))
	files := map[string]string{}
	expect.NoError(d.t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil && info.Mode().Perm() != 0o600 {
			d.t.Errorf("%s in %s has mode %s", path, volume, info.Mode())
		}
		files[path] = harness.ReadFile(d.t, filepath.Join(root, path))
		return err
	}))
	return files
}

// changedFiles calls change, runs setup, and returns the files that then differ from before.
func changedFiles(d docker, change func()) (changed []string) {
	d.t.Helper()
	before := map[string]map[string]string{}
	for volume := range d.project().Volumes {
		before[volume] = volumeFiles(d, volume)
	}
	change()
	d.run("setup")
	for volume, files := range before {
		after := volumeFiles(d, volume)
		for path, text := range files {
			if after[path] != text {
				changed = append(changed, volume+"/"+path)
			}
		}
	}
	slices.Sort(changed)
	return changed
}

func removeVolume(d docker, volume string) {
	d.t.Helper()
	output(d.t, d.command("docker", "volume", "rm", "billet_"+volume))
}

func testSecrets(d docker) {
	if out, err := d.tryRun("setup"); err != nil || strings.Contains(out, "billet:") {
		d.t.Fatalf("the first start gives %v:\n%s", err, out)
	}
	authority := volumeFiles(d, "authority")
	for volume := range d.project().Volumes {
		want := map[string]string{}
		switch role(volume) {
		case "authority":
			continue
		case "admin":
			want["admin.creds"] = authority["secure/clients/admin.creds"]
			want["ca.pem"] = authority["secure/ca.pem"]
			want["token"] = authority["token"]
		case "jaeger":
			want["token"] = authority["token"]
		case "worker":
			want["worker.creds"] = authority["secure/workers/"+volume+".creds"]
			want["token"] = authority["token"]
		case "agent":
			want["host.creds"] = authority["secure/hosts/"+volume+".creds"]
		case "nats":
			server := "secure/servers/n" + strings.TrimPrefix(volume, "nats-") + "/"
			for _, name := range []string{"nats.conf", "accounts.conf", "ca.pem", "cert.pem", "key.pem"} {
				want[name] = authority[server+name]
			}
			want["nats.conf"] += "http: $MONITOR\n"
		}
		if diff := cmp.Diff(want, volumeFiles(d, volume)); diff != "" {
			d.t.Errorf("the volume %s (-want +got):\n%s", volume, diff)
		}
	}
	if changed := changedFiles(d, func() {}); len(changed) > 0 {
		d.t.Errorf("a second start has changed %q", changed)
	}
}

func testRepair(d docker) {
	d.run("setup")
	changed := changedFiles(d, func() {
		removeVolume(d, "nats-2")
		removeVolume(d, "agent-b")
	})
	if len(changed) > 0 {
		d.t.Errorf("after two volumes were lost, %q are not as they were", changed)
	}

	changed = changedFiles(d, func() {
		out, _ := d.tryRun("setup", "billet", "setup", "revoke", "/volumes/authority/secure", "host", "agent-c")
		if !strings.Contains(out, "the change is saved") {
			d.t.Fatalf("revoking while the servers are down gives %q", out)
		}
	})
	changed = slices.DeleteFunc(changed, func(path string) bool { return strings.HasPrefix(path, "authority/") })
	want := []string{"agent-c/host.creds", "nats-1/accounts.conf", "nats-2/accounts.conf", "nats-3/accounts.conf"}
	if diff := cmp.Diff(want, changed); diff != "" {
		d.t.Errorf("what changes after a host is revoked (-want +got):\n%s", diff)
	}
}

func testLostAuthority(d docker) {
	d.run("setup")
	d.run("setup", "mkdir", "/volumes/nats-3/data")
	before := volumeFiles(d, "nats-3")
	removeVolume(d, "authority")
	out, err := d.tryRun("setup")
	if err == nil || !strings.Contains(out, "docker compose down --volumes") {
		d.t.Errorf("setup gives %q and %v", out, err)
	}
	if !cmp.Equal(before, volumeFiles(d, "nats-3")) {
		d.t.Error("the server's files have changed")
	}
}

func testInterruptedSetup(d docker) {
	d.run("setup", "mkdir", "-p", "/volumes/authority/secure.new/authority")
	d.run("setup")
	if !strings.Contains(volumeFiles(d, "agent-a")["host.creds"], "BEGIN NATS USER JWT") {
		d.t.Error("an agent has no credentials")
	}
}
