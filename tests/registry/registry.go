// Package registry gives tests a container registry on loopback, and builds the images that it holds.
package registry

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	distribution "github.com/google/go-containerregistry/pkg/registry"
)

// Registry is safe for concurrent use. As in a real one, each repository has only the blobs that were pushed to it.
type Registry struct {
	// Host is 127.0.0.1:PORT.
	Host string

	t            testing.TB
	mu           sync.Mutex
	repositories map[string]http.Handler
	// logins has USER:PASSWORD for each private repository.
	logins    map[string][]string
	intercept Interceptor
	requests  []string
}

// Interceptor answers a request in the registry's place, or passes it on to next.
type Interceptor func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Start returns an empty registry that speaks plain HTTP, and lasts as long as the test.
func Start(t testing.TB) *Registry {
	r := &Registry{t: t, repositories: map[string]http.Handler{}, logins: map[string][]string{}}
	server := httptest.NewUnstartedServer(r)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	r.Host = server.Listener.Addr().String()
	return r
}

// Allow makes a repository private, and lets a user pull from it. It returns a Docker config file with that login.
func (r *Registry) Allow(repository, user, password string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.logins[repository] = append(r.logins[repository], user+":"+password)
	return r.Login(user, password)
}

// Login returns a Docker config file with a login for this registry, whether or not that is good.
func (r *Registry) Login(user, password string) string {
	return fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, r.Host, r.Token(user, password))
}

// Token returns a login as a config file has it, and as the registry is sent it.
func (r *Registry) Token(user, password string) string { return token(user + ":" + password) }

func token(login string) string { return base64.StdEncoding.EncodeToString([]byte(login)) }

// Intercept has every later request go through a function. Nil ends that.
func (r *Registry) Intercept(intercept Interceptor) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.intercept = intercept
}

// Away is an Interceptor that answers as a registry does during an outage.
func Away(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
	refuse(w, http.StatusServiceUnavailable, "UNAVAILABLE", "down for maintenance")
}

// Requests counts the requests so far whose "METHOD PATH" contains some text.
func (r *Registry) Requests(text string) (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, request := range r.requests {
		if strings.Contains(request, text) {
			n++
		}
	}
	return n
}

// ServeHTTP lets a test put the registry behind a server of its own.
func (r *Registry) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r.mu.Lock()
	r.requests = append(r.requests, req.Method+" "+req.URL.Path)
	intercept := r.intercept
	r.mu.Unlock()
	if intercept != nil {
		intercept(w, req, http.HandlerFunc(r.serve))
	} else {
		r.serve(w, req)
	}
}

var repositoryPath = regexp.MustCompile(`^/v2/(.+)/(manifests|blobs)/[^/]+$`)

// serve follows the token protocol of Docker Hub. A token is the login that it was issued for.
func (r *Registry) serve(w http.ResponseWriter, req *http.Request) {
	if req.URL.Path == "/token" {
		user, password, _ := req.BasicAuth()
		_, _ = fmt.Fprintf(w, `{"token":%q}`, r.Token(user, password))
		return
	}
	match := repositoryPath.FindStringSubmatch(req.URL.Path)
	if match == nil {
		scheme := "http"
		if req.TLS != nil {
			scheme = "https"
		}
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="%s://%s/token",service="test"`, scheme, req.Host))
		refuse(w, http.StatusUnauthorized, "UNAUTHORIZED", "authentication required")
		return
	}
	r.mu.Lock()
	logins := r.logins[match[1]]
	r.mu.Unlock()
	presented := func(login string) bool { return req.Header.Get("Authorization") == "Bearer "+token(login) }
	if logins != nil && !slices.ContainsFunc(logins, presented) {
		refuse(w, http.StatusUnauthorized, "UNAUTHORIZED", "authentication required")
		return
	}
	r.repository(match[1]).ServeHTTP(w, req)
}

func refuse(w http.ResponseWriter, status int, code, message string) {
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, `{"errors":[{"code":%q,"message":%q}]}`, code, message)
}

func (r *Registry) repository(name string) http.Handler {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.repositories[name] == nil {
		r.repositories[name] = distribution.New(distribution.Logger(log.New(io.Discard, "", 0)))
	}
	return r.repositories[name]
}

// upload stores something in a repository, without the network or a login.
func (r *Registry) upload(method, repository, path, mediaType string, body []byte) {
	r.t.Helper()
	req := httptest.NewRequest(method, "/v2/"+repository+"/"+path, bytes.NewReader(body))
	req.Header.Set("Content-Type", mediaType)
	reply := httptest.NewRecorder()
	r.repository(repository).ServeHTTP(reply, req)
	if reply.Code != http.StatusCreated {
		r.t.Fatalf("push %s to %s: %d %s", path, repository, reply.Code, reply.Body)
	}
}
