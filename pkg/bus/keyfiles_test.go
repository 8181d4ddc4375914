package bus_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	secure "github.com/billet-sched/billet/internal/setup"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
)

func TestASetUpWorksHoweverItsFilesWereSaved(t *testing.T) {
	windows := func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }
	for name, resave := range map[string]func(string) string{
		"with a byte-order mark": func(text string) string { return "\ufeff" + windows(text) },
		"pasted":                 func(text string) string { return "\n  " + strings.ReplaceAll(text, "\n", " \n  ") + "\n" },
		"without a last newline": strings.TrimSpace,
		"as UTF-16": func(text string) string {
			return must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows(text)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			creds := generate(dir, "127.0.0.1")
			err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
				if err != nil || entry.IsDir() {
					return err
				}
				return os.WriteFile(path, []byte(resave(string(must(os.ReadFile(path))))), 0o600)
			})
			if err != nil {
				t.Fatal(err)
			}
			if _, err := secure.Open(dir); err != nil {
				t.Error(err)
			}
			server := must(embedded.Start(embedded.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir(), Setup: dir}))
			defer server.Stop()
			files := filepath.Join(dir, "servers/n1")
			for _, access := range []bus.Access{
				{Creds: creds},
				{Creds: creds, CA: filepath.Join(dir, "ca.pem"), Cert: filepath.Join(files, "cert.pem"), Key: filepath.Join(files, "key.pem")},
				{NKey: creds},
			} {
				access.Server, access.Alone = server.URL(), true
				login, err := access.Resolve()
				if err != nil {
					t.Fatal(err)
				}
				// This server takes no bare nkey, so that is only read.
				if access.NKey == "" {
					must(login.Connect(bus.AsClient("Ann"))).Close()
				}
			}
		})
	}
}
