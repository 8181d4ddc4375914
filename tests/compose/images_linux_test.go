package compose

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// baseScript makes what the stand-ins have in place of Alpine, in the current directory.
const baseScript = `set -e
mkdir -p bin etc home root tmp usr/local/bin
chmod 755 . bin etc home usr usr/local usr/local/bin
chmod 1777 tmp
cp "$(command -v busybox)" bin/busybox
for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "bin/$applet"; done
printf 'root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n' >etc/passwd
printf 'root:x:0:\nnobody:x:65534:\n' >etc/group
# Debian's busybox has no adduser. This one takes only: -D -u UID -h HOME NAME
rm -f bin/adduser
cat >bin/adduser <<'END'
#!/bin/sh -e
echo "$6:x:$3:$3::$5:/bin/sh" >>/etc/passwd
mkdir "$5"
chown "$3:$3" "$5"
END
chmod 755 bin/adduser
mkdir -m 755 health cmd cmd/jaeger
echo ok >health/status
# This Jaeger's first argument must end with the address of its pages, which are the health check's.
cat >cmd/jaeger/jaeger-linux <<'END'
#!/bin/sh
trap 'exit 0' TERM
httpd -p "${1##*=}" -h /health
httpd -p 13133 -h /health
nc -ll -p 4318 -e nc $TRACE_RECEIVER &
wait
END
chmod 755 cmd/jaeger/jaeger-linux`

// importImages gives the engine a stand-in for each image that Compose would pull. Jaeger's
// passes what it receives to traces.
func importImages(d docker, traces http.Handler) {
	t := d.t
	base := t.TempDir()
	makeBase := exec.Command("sh", "-c", baseScript)
	makeBase.Dir = base
	output(t, makeBase)

	d.importImage(findIn(t, "Dockerfile", `FROM (alpine:\S+)`), base, nil)

	d.importImage(findIn(t, "Dockerfile", `FROM (jaegertracing/\S+)`), base, nil,
		fmt.Sprintf(`ENV TRACE_RECEIVER="%s %d"`, bridgeAddress, serve(t, traces)))

	natsServer := filepath.Join(t.TempDir(), "nats-server")
	goCommand(t, "build", "-ldflags=-s -w", "-o", natsServer, "github.com/nats-io/nats-server/v2")
	d.importImage(findIn(t, "compose.yaml", `image: (nats:\S+)`), base, []string{natsServer},
		"ENV PATH=/bin:"+filepath.Dir(natsServer))

	// The image has this machine's toolchain at the same path, and this machine's module cache as its proxy.
	goroot := goCommand(t, "env", "GOROOT")
	files := compiledPackages(t)
	for _, name := range []string{"VERSION", "go.env", "bin", "lib", "pkg", "src"} {
		files = append(files, filepath.Join(goroot, name))
	}
	modules := http.FileServer(http.Dir(filepath.Join(goCommand(t, "env", "GOMODCACHE"), "cache", "download")))
	d.importImage(findIn(t, "Dockerfile", `FROM (golang:\S+)`), base, files,
		"ENV PATH=/bin:"+filepath.Join(goroot, "bin"),
		fmt.Sprintf("ENV GOPROXY=http://%s:%d", bridgeAddress, serve(t, modules)),
		fmt.Sprintf("ENV GOCACHE=%q GOFLAGS=%q", goCommand(t, "env", "GOCACHE"), goCommand(t, "env", "GOFLAGS")))
}

// importImage makes an image of the contents of base and of some of this machine's files,
// which keep their paths. Instructions are as in a Dockerfile.
func (d docker) importImage(name, base string, files []string, instructions ...string) {
	d.t.Helper()
	archive := d.path("image.tar")
	output(d.t, exec.Command("tar", "--create", "--file", archive, "--directory", base, "."))
	add := exec.Command("tar", "--append", "--file", archive, "--dereference", "--files-from=-")
	add.Stdin = strings.NewReader(strings.Join(files, "\n"))
	output(d.t, add)

	args := []string{"import"}
	for _, instruction := range instructions {
		args = append(args, "--change", instruction)
	}
	output(d.t, d.command("docker", append(args, archive, name)...))
	expect.NoError(d.t, os.Remove(archive))
}

// compiledPackages returns the files of Go's build cache that spare the Dockerfile from compiling.
// For each package, the cache has an archive OUTPUT-d, and an index entry ACTION-a that names OUTPUT.
func compiledPackages(t *testing.T) []string {
	files := strings.Fields(goCommand(t, "list", "-trimpath", "-export", "-deps", "-f", "{{.Export}}", "./cmd/...", "./deploy/compose/..."))
	outputs := map[string]bool{}
	for _, archive := range files {
		outputs[strings.TrimSuffix(filepath.Base(archive), "-d")] = true
	}
	entries, err := filepath.Glob(filepath.Join(goCommand(t, "env", "GOCACHE"), "*", "*-a"))
	expect.NoError(t, err)
	for _, entry := range entries {
		fields := strings.Fields(harness.ReadFile(t, entry))
		if len(fields) > 2 && outputs[fields[2]] {
			files = append(files, entry)
		}
	}
	return files
}

// goCommand runs go in the checkout without cgo, as the Dockerfile does.
func goCommand(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.Command("go", args...)
	cmd.Dir = harness.Checkout
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	return strings.TrimSpace(output(t, cmd))
}

// serve returns the port of a new HTTP server on bridgeAddress.
func serve(t *testing.T, handler http.Handler) (port int) {
	listener, err := net.Listen("tcp", bridgeAddress+":0")
	expect.NoError(t, err)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }() // It ends with Close.
	t.Cleanup(func() { _ = server.Close() })
	return listener.Addr().(*net.TCPAddr).Port
}
