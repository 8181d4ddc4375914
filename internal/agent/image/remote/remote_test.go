package remote

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/billet-sched/billet/internal/text/imagespec"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/registry"
)

var tiny = registry.Image{Layers: []registry.Layer{{registry.File("file", "x")}}}

func resolve(t *testing.T, c *Client, image, auth string) error {
	t.Helper()
	defer c.Close()
	repository, err := c.Open(image, auth)
	if err != nil {
		return err
	}
	_, err = repository.Resolve(t.Context())
	return err
}

// dialing returns a client whose every connection is made by a function, so that no name or address is really used.
func dialing(cfg Config, dial func() (net.Conn, error)) *Client {
	c := New(cfg)
	for _, transport := range []*http.Transport{c.verified, c.unverified} {
		transport.Proxy = nil
		transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return dial() }
	}
	return c
}

func to(address string) func() (net.Conn, error) {
	return func() (net.Conn, error) { return net.Dial("tcp", address) }
}

func wantFailure(t *testing.T, err error, wantAway bool, want string) {
	t.Helper()
	_, away := errors.AsType[*Away](err)
	_, errno := errors.AsType[syscall.Errno](err)
	if err == nil || away != wantAway || errno || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v (away: %t), want %q (away: %t)", err, away, want, wantAway)
	}
}

func TestWhatIsWaitedFor(t *testing.T) {
	r := registry.Start(t)
	image := r.Push("app", tiny).Name
	for status, away := range map[int]bool{400: false, 403: false, 404: false, 408: true, 429: true, 500: true, 501: false, 503: true} {
		for _, path := range []string{"/v2/", "/token", "/v2/app/manifests/latest"} {
			r.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
				if req.URL.Path != path {
					next.ServeHTTP(w, req)
					return
				}
				w.Header().Set("Retry-After", "7")
				http.Error(w, "a page that is not for tasks", status)
			})
			err := resolve(t, New(Config{}), image, "")
			wantFailure(t, err, away, statusText(status))
			if passing, ok := errors.AsType[*Away](err); ok && passing.RetryAfter != 7*time.Second || strings.Contains(err.Error(), "page") {
				t.Errorf("%d for %s: %#v", status, path, err)
			}
		}
	}
	for _, c := range []struct {
		cause error
		away  bool
		want  string
	}{
		{syscall.ECONNREFUSED, true, "connection refused"},
		{os.ErrDeadlineExceeded, true, "timeout"},
		{&net.DNSError{Name: "registry.example", Err: "server misbehaving", IsTemporary: true}, true, "server misbehaving"},
		{&net.DNSError{Name: "registry.example", IsNotFound: true}, false, "there is no host named registry.example"},
	} {
		for _, image := range []string{"registry.example/app", "10.0.0.1:5000/app", "localhost/app"} {
			client := dialing(Config{}, func() (net.Conn, error) { return nil, &net.OpError{Op: "dial", Err: c.cause} })
			wantFailure(t, resolve(t, client, image, ""), c.away, c.want)
		}
	}
}

func TestSilence(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/after-the-header" {
			w.(http.Flusher).Flush()
		}
		<-r.Context().Done()
	}))
	defer server.Close()
	client := http.Client{Transport: &guard{next: newTransport(true), local: true, stallTime: 100 * time.Millisecond}}
	for _, path := range []string{"/at-once", "/after-the-header"} {
		resp, err := client.Get(server.URL + path)
		if err == nil {
			_, err = io.ReadAll(resp.Body)
			_ = resp.Body.Close()
		}
		wantFailure(t, err, true, "it has sent nothing for 100ms")
	}
}

func TestPlainHTTP(t *testing.T) {
	r := registry.Start(t)
	r.Push("app", tiny)
	for _, host := range []string{"registry.example:5000", "10.0.0.1:5000", "192.168.0.1", "registry.local", "registry.localhost:5000"} {
		before := r.Requests("")
		wantFailure(t, resolve(t, dialing(Config{}, to(r.Host)), host+"/app", ""), false, "--insecure-registry does not list it")
		if r.Requests("") != before {
			t.Errorf("%s was spoken to without TLS", host)
		}
		expect.NoError(t, CheckRegistry(host))
		expect.NoError(t, resolve(t, dialing(Config{Insecure: []string{host}}, to(r.Host)), host+"/app", ""))
	}
	for _, host := range []string{"localhost", "localhost:5000", "127.0.0.2:5000", "[::1]:5000"} {
		expect.NoError(t, resolve(t, dialing(Config{}, to(r.Host)), host+"/app", ""))
	}
	for _, text := range []string{"http://registry.example", "registry", "10.0.0.0/8", ""} {
		wantFailure(t, CheckRegistry(text), false, "is not a registry")
	}

	r.Intercept(func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
		http.Redirect(w, req, "http://elsewhere.example/", http.StatusFound)
	})
	wantFailure(t, resolve(t, dialing(Config{}, to(r.Host)), "localhost/app", ""), false, "plain HTTP")
}

func TestCertificatesAndProxies(t *testing.T) {
	r := registry.Start(t)
	r.Push("app", tiny)
	server := httptest.NewUnstartedServer(r)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	address := server.Listener.Addr().String()
	// The test server's certificate is for example.com and 127.0.0.1.
	for _, image := range []string{"example.com/app", address + "/app"} {
		wantFailure(t, resolve(t, dialing(Config{}, to(address)), image, ""), false, "certificate is not trusted")
		trusting := dialing(Config{}, to(address))
		trusting.verified.TLSClientConfig.RootCAs = x509.NewCertPool()
		trusting.verified.TLSClientConfig.RootCAs.AddCert(server.Certificate())
		expect.NoError(t, resolve(t, trusting, image, ""))
	}
	expect.NoError(t, resolve(t, dialing(Config{Insecure: []string{"example.com"}}, to(address)), "example.com/app", ""))

	for status, away := range map[int]bool{http.StatusProxyAuthRequired: false, http.StatusBadGateway: true} {
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
		defer proxy.Close()
		c := dialing(Config{}, to(proxy.Listener.Addr().String()))
		c.verified.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: proxy.Listener.Addr().String()})
		wantFailure(t, resolve(t, c, "example.com/app", ""), away, http.StatusText(status))
	}
}

func TestLogins(t *testing.T) {
	r := registry.Start(t)
	image := r.Push("private", tiny).Name
	good := r.Allow("private", "robot", "sesame")
	bad := r.Login("robot", "wrong")
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	// The agent's own variable is nobody's login.
	t.Setenv(imagespec.LoginVariable, good)
	helper := func(name, script string) {
		expect.NoError(t, os.WriteFile(filepath.Join(dir, "docker-credential-"+name), []byte("#!/bin/sh\n"+script), 0o700))
	}
	helper("good", fmt.Sprintf(`read host; [ "$1 $host" = "get %s" ] && echo '{"Username":"robot","Secret":"sesame"}'`, r.Host))
	helper("empty", "echo credentials not found in native keychain; exit 1")
	helper("broken", "echo sesame; echo sesame >&2; exit 3")
	forRegistry := fmt.Sprintf(`{"credsStore":"broken","credHelpers":{%q:"good"}}`, r.Host)

	// One client serves all cases, since it reads the file each time.
	c := New(Config{AuthFile: filepath.Join(dir, "config.json")})
	for _, test := range []struct{ host, owner, want string }{
		{host: "{}", want: "UNAUTHORIZED"},
		{host: good},
		{host: bad, want: "UNAUTHORIZED: authentication required (to the host's login;"},
		{host: bad, owner: good},
		{host: good, owner: bad, want: "UNAUTHORIZED"},
		{host: good, owner: `{"auths":{"other.example":{"username":"a","password":"b"}}}`},
		{host: forRegistry},
		{host: `{"credsStore":"good"}`},
		{host: `{"credsStore":"empty"}`, want: "UNAUTHORIZED"},
		{host: `{"credsStore":"broken"}`, want: "the host's login: docker-credential-broken has failed: exit status 3"},
		{host: `{"credsStore":"absent"}`, want: "executable file not found"},
		{host: "{}", owner: forRegistry, want: "UNAUTHORIZED"},
		{host: "{}", owner: "sesame", want: "DOCKER_AUTH_CONFIG is not a Docker config file"},
		{host: "sesame", want: "config.json is not a Docker config file"},
	} {
		expect.NoError(t, os.WriteFile(c.AuthFile, []byte(test.host), 0o600))
		err := resolve(t, c, image, test.owner)
		if got := fmt.Sprint(err); (err == nil) != (test.want == "") || !strings.Contains(got, test.want) || strings.Contains(got, "sesame") {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func TestErrorsHoldNoSecret(t *testing.T) {
	r := registry.Start(t)
	image := r.Push("private", tiny).Name
	login := r.Allow("private", "robot", "sesame")
	for _, status := range []int{http.StatusOK, http.StatusForbidden, http.StatusServiceUnavailable} {
		r.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			_, password, ok := req.BasicAuth()
			if !ok {
				next.ServeHTTP(w, req)
				return
			}
			w.WriteHeader(status)
			_, _ = fmt.Fprintf(w, `{"errors":[{"code":"DENIED","message":"not\u001b\n%s or %s"}]}`, password, req.Header.Get("Authorization"))
		})
		want := "DENIED: not *** or Basic ***"
		if status == http.StatusOK {
			want = "no token in bearer response:"
		}
		err := resolve(t, New(Config{}), image, login)
		wantFailure(t, err, status == http.StatusServiceUnavailable, want)
		if strings.Contains(err.Error(), "sesame") {
			t.Error(err)
		}
	}
}

// At Docker Hub, another host gives out tokens, which expire, and a third has the blobs.
func TestDockerHubsProtocol(t *testing.T) {
	r := registry.Start(t)
	pushed := r.Push("app", tiny)
	var issued, refused atomic.Int32
	r.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		_, password, _ := req.BasicAuth()
		authorization := req.Header.Get("Authorization")
		switch {
		case req.Host == "auth.example.com" && password != "sesame":
			refused.Add(1)
			http.Error(w, `{"details":"incorrect username or password"}`, http.StatusUnauthorized)
		case req.Host == "auth.example.com":
			_, _ = fmt.Fprintf(w, `{"token":"token-%d"}`, issued.Add(1))
		case req.Host == "blobs.example.com" && authorization != "":
			t.Errorf("the blobs' host was sent %q", authorization)
		case req.Host == "example.com" && authorization != fmt.Sprint("Bearer token-", issued.Load()):
			w.Header().Set("WWW-Authenticate", `Bearer realm="https://auth.example.com/token",service="hub"`)
			w.WriteHeader(http.StatusUnauthorized)
		case req.Host == "example.com" && strings.Contains(req.URL.Path, "/blobs/"):
			http.Redirect(w, req, "https://blobs.example.com"+req.URL.Path, http.StatusTemporaryRedirect)
		default:
			next.ServeHTTP(w, req)
		}
	})
	server := httptest.NewTLSServer(r)
	defer server.Close()
	c := dialing(Config{}, to(server.Listener.Addr().String()))
	defer c.Close()
	c.verified.TLSClientConfig.RootCAs = x509.NewCertPool()
	c.verified.TLSClientConfig.RootCAs.AddCert(server.Certificate())
	const login = `{"auths":{"example.com":{"username":"ann","password":%q}}}`

	wantFailure(t, resolve(t, c, "example.com/app", fmt.Sprintf(login, "wrong")), false, "401 Unauthorized: incorrect username or password")
	if n := refused.Load(); n != 1 {
		t.Errorf("a refused login was tried %d times", n)
	}

	repository, err := c.Open("example.com/app", fmt.Sprintf(login, "sesame"))
	expect.NoError(t, err)
	image, err := repository.Image(t.Context(), pushed.Digest)
	expect.NoError(t, err)
	issued.Add(1) // The token has expired.
	body, _, err := repository.Blob(t.Context(), image.Layers[0].Digest, 0)
	expect.NoError(t, err)
	defer body.Close()
	if blob, err := io.ReadAll(body); digestOf(blob) != image.Layers[0].Digest {
		t.Errorf("got %q and %v", blob, err)
	}
}

func TestWhichLoginApplies(t *testing.T) {
	entries := map[string]string{
		"https://index.docker.io/v1/": "hub", "docker.io/team": "hub's team",
		"registry.example": "whole", "registry.example/team/": "team", "http://registry.example:5000": "port",
	}
	for image, want := range map[string]string{
		"alpine": "hub", "docker.io/team/app": "hub's team",
		"registry.example/app": "whole", "registry.example/team/app": "team", "registry.example/teams": "whole",
		"registry.example:5000/app": "port", "registry.example.org/app": "", "other.example/registry.example": "",
	} {
		repository, err := name.NewRepository(image)
		expect.NoError(t, err)
		if got := closest(entries, repository); got != want {
			t.Errorf("%s: got %q, want %q", image, got, want)
		}
	}
}
