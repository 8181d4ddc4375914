//go:build !race

package install

import (
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/need"
)

func TestRelease(t *testing.T) {
	need.Slow(t, "builds a release and its packages")
	t.Parallel()
	if runtime.GOOS != "linux" {
		need.Lacks(t, "Linux")
	}
	nfpm := need.Tool(t, "nfpm")
	need.Tool(t, "dpkg-deb")
	s := newShell(t)
	s.with("NFPM="+nfpm, "DIST=.").run(filepath.Join(checkout(t), "deploy", "release"), version, "linux/"+runtime.GOARCH)
	name := "billet_" + version[1:] + "_linux_" + runtime.GOARCH
	s.run("dpkg-deb", "--extract", name+".deb", "root")
	bin := s.path("root/usr/bin")

	check := func(what string, test func(shell)) {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			test(s.in(t))
		})
	}
	check("main job", func(s shell) { s.checkPrograms(bin, s.path("root/usr/share/doc/billet/examples/tour.yaml")) })
	check("services", checkServices)
	check("deb", func(s shell) { checkDeb(s, name+".deb") })
	check("rpm", func(s shell) { checkRPM(s, name+".rpm") })
	check("archive", func(s shell) {
		contains(s.t, s.run("sha256sum", "--check", "checksums.txt"), name+".deb: OK", name+".rpm: OK", name+".tar.gz: OK")
		contains(s.t, s.run("tar", "-tf", name+".tar.gz"), name+"/bin/runtime-agent\n", name+"/share/man/man1/billet-run.1.gz\n", name+"/share/doc/billet/LICENSE\n")
	})
	check("static", func(s shell) {
		for _, program := range []string{"billet", "scheduler", "runtime-agent"} {
			file, err := elf.Open(filepath.Join(bin, program))
			expect.NoError(s.t, err)
			if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
				s.t.Errorf("%s needs a dynamic linker", program)
			}
			expect.NoError(s.t, file.Close())
		}
	})
	check("completion", func(s shell) {
		for _, program := range []string{"scheduler", "runtime-agent"} {
			script, err := os.ReadFile(s.path("root/usr/share/bash-completion/completions/" + program))
			expect.NoError(s.t, err)
			contains(s.t, s.run(filepath.Join(bin, program), "completion", "bash"), string(script))
			contains(s.t, s.run(filepath.Join(bin, program), "__complete", "--data"), "--data-dir\t")
		}
	})
}

func TestReleaseRefusesMistakes(t *testing.T) {
	need.Tool(t, "bash")
	s := newShell(t)
	release := filepath.Join(checkout(t), "deploy", "release")
	s.refuses(2, "usage: deploy/release VERSION", release)
	s.refuses(2, `"1.2" is not a version`, release, "1.2")
	s.refuses(2, `"windows/amd64" is not a target`, release, version, "windows/amd64")
}

// packaged is what both packages hold, as "MODE OWNER/GROUP PATH".
var packaged = []string{
	"-rwxr-xr-x root/root /usr/bin/billet",
	"-rwxr-xr-x root/root /usr/bin/scheduler",
	"-rwxr-xr-x root/root /usr/bin/runtime-agent",
	"-rw------- root/root /etc/billet/agent.yaml",
	"-rw-r----- root/billet /etc/billet/scheduler.yaml",
	"drwxr-x--- root/billet /etc/billet/server",
	"-rw-r--r-- root/root /usr/lib/systemd/system/billet-agent.service",
	"-rw-r--r-- root/root /usr/lib/systemd/system/billet-scheduler.service",
	"-rw-r--r-- root/root /usr/share/man/man1/billet-setup-add.1.gz",
	"-rw-r--r-- root/root /usr/share/man/man1/runtime-agent.1.gz",
	"-rw-r--r-- root/root /usr/share/bash-completion/completions/billet",
	"-rw-r--r-- root/root /usr/share/fish/vendor_completions.d/billet.fish",
	"-rw-r--r-- root/root /usr/share/doc/billet/docs/install.md",
	"-rw-r--r-- root/root /usr/share/doc/billet/deploy/alerts.yaml",
	"-rw-r--r-- root/root /usr/share/doc/billet/examples/node/submit.js",
	"-rwxr-xr-x root/root /usr/share/doc/billet/examples/ci/run-tests",
}

func checkDeb(s shell, deb string) {
	var list strings.Builder
	for line := range strings.Lines(s.run("dpkg-deb", "--contents", deb)) {
		columns := strings.Fields(line)
		list.WriteString(columns[0] + " " + columns[1] + " " + filepath.Join("/", columns[5]) + "\n")
	}
	contains(s.t, list.String(), packaged...)
	contains(s.t, list.String(), "/usr/share/zsh/vendor-completions/_billet\n")
	// The tilde makes a release candidate older than its release.
	contains(s.t, s.run("dpkg-deb", "--field", deb), "Version: 0.99.0~rc.1\n", "Architecture: "+runtime.GOARCH, "Recommends: runc\n")
	contains(s.t, s.run("dpkg-deb", "--info", deb, "conffiles"), "/etc/billet/agent.yaml\n", "/etc/billet/scheduler.yaml\n")
	contains(s.t, s.run("dpkg-deb", "--info", deb, "preinst", "postinst", "prerm", "postrm"), scripts...)
}

// scripts has a line from each of the four.
var scripts = []string{"add_user billet-task", "try-restart", "disable --now", "Billet has kept"}

func checkRPM(s shell, rpm string) {
	need.Tool(s.t, "rpm")
	query := func(args ...string) string {
		return s.run(slices.Concat([]string{"rpm", "--dbpath", s.path("rpmdb"), "--query", "--package", rpm}, args)...)
	}
	list := query("--queryformat", `[%{FILEMODES:perms} %{FILEUSERNAME}/%{FILEGROUPNAME} %{FILENAMES} %{FILEFLAGS:fflags}\n]%{NAME} %{VERSION}\n`)
	contains(s.t, list, packaged...)
	// "cn" is a config file that an upgrade does not replace.
	contains(s.t, list, "agent.yaml cn\n", "scheduler.yaml cn\n", "/usr/share/zsh/site-functions/_billet ", "billet 0.99.0~rc.1\n")
	contains(s.t, query("--scripts"), scripts...)
}
