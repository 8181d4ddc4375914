package httpd

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const token = "0123456789abcdef"

func tokenFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestWhoIsAnswered(t *testing.T) {
	s, err := Listen(Config{Address: ":0", TokenFile: tokenFile(t, "\ufeff"+token+" \r\n"), Names: []string{"Billet.example:443"}})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	if !strings.HasPrefix(s.listener.Addr().String(), "127.0.0.1:") {
		t.Fatalf("an empty host listens on %s", s.listener.Addr())
	}
	secret := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "secret") })
	s.Serve(Routes{Metrics: secret, Ready: func() error { return errors.New("starting") }})
	s.AddPages(secret)
	const bearer, basic = "Bearer " + token, "Basic YW5uOjAxMjM0NTY3ODlhYmNkZWY="
	for _, c := range []struct {
		method, path, host, authorization string
		want                              int
	}{
		{"GET", "", "", bearer, 200},
		{"GET", "metrics", "localhost:1", basic, 200},
		{"GET", "tasks", "BILLET.example.", bearer, 200},
		{"GET", "", "[::1]:4280", bearer, 200},
		{"GET", "", "", "", 401},
		{"GET", "metrics", "", bearer + "0", 401},
		{"GET", "", "", "Bearer ", 401},
		{"GET", "", "other.example", bearer, 403},
		{"GET", "metrics", "127.0.0.1.other.example", bearer, 403},
		{"POST", "tasks", "", bearer, 405},
		{"GET", "healthz", "other.example", "", 200},
		{"GET", "readyz", "", "", 503},
	} {
		request, _ := http.NewRequestWithContext(t.Context(), c.method, s.URL()+c.path, nil)
		request.Host = c.host
		request.Header.Set("Authorization", c.authorization)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if shown := string(body) == "secret"; response.StatusCode != c.want || shown != (c.want == 200 && c.path != "healthz") {
			t.Errorf("%+v gives %d: %s", c, response.StatusCode, body)
		}
	}
}

func TestBadSettingsAreRefusedBeforeListening(t *testing.T) {
	for want, cfg := range map[string]Config{
		"needs --http-token-file": {Address: "0.0.0.0:0"},
		"use HOST:PORT":           {Address: "4280"},
		"need --http":             {TokenFile: "token"},
		"at least 16":             {Address: ":0", TokenFile: tokenFile(t, "short\n")},
		"one token":               {Address: ":0", TokenFile: tokenFile(t, token+"\n"+token)},
		"no such file":            {Address: ":0", TokenFile: filepath.Join(t.TempDir(), "none")},
		"the name alone":          {Address: ":0", Names: []string{"https://billet.example/"}},
	} {
		if err := cfg.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("checking %+v gives %v, want %q", cfg, err, want)
		}
		if s, err := Listen(cfg); err == nil || !strings.Contains(err.Error(), want) {
			s.Close()
			t.Errorf("%+v gives %v, want %q", cfg, err, want)
		}
	}
}
