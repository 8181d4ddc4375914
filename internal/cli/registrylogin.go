package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/agent/image/remote"
	"github.com/billet-sched/billet/internal/text/imagespec"
	"github.com/billet-sched/billet/pkg/api"
)

// registryLogins sends the user's logins with the work that needs them, if --with-registry-auth asks for that.
// A login often allows pushing too, so none is sent unasked, and work gets only that of its own registry.
type registryLogins struct {
	wanted bool
	// found has the text of imagespec.LoginVariable by repository. It is empty for one without a login.
	found map[string]string
}

func (l *registryLogins) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&l.wanted, "with-registry-auth", false, `send your "docker login" for the image's registry, for the hosts to pull with`)
}

// addTo fails if it finds no login for any of the document's images.
func (l *registryLogins) addTo(ctx context.Context, doc *api.Document) error {
	if !l.wanted {
		return nil
	}
	l.found = map[string]string{}
	var err error
	for i := 0; i < len(doc.Tasks) && err == nil; i++ {
		err = l.addToEnv(ctx, doc.Tasks[i].Image, &doc.Tasks[i].Env)
	}
	for i := 0; i < len(doc.Services) && err == nil; i++ {
		err = l.addToEnv(ctx, doc.Services[i].Image, &doc.Services[i].Env)
	}
	switch logins := slices.Collect(maps.Values(l.found)); {
	case err != nil:
		return fmt.Errorf("--with-registry-auth: %w", err)
	case len(logins) == 0:
		return usage(errors.New("--with-registry-auth: nothing names an image"))
	case strings.Join(logins, "") == "":
		return fmt.Errorf(`--with-registry-auth: you have no login for %s: run "docker login" or "podman login" first`,
			strings.Join(slices.Sorted(maps.Keys(l.found)), " or "))
	}
	return nil
}

func (l *registryLogins) addToEnv(ctx context.Context, image string, env *map[string]string) error {
	if image == "" {
		return nil
	}
	login, err := l.find(ctx, image)
	if err != nil || login == "" {
		return err
	}
	// Entries may share a map. A login in the document's own env is kept.
	own := map[string]string{imagespec.LoginVariable: login}
	maps.Copy(own, *env)
	*env = own
	return nil
}

func (l *registryLogins) find(ctx context.Context, image string) (string, error) {
	reference, err := name.ParseReference(image)
	if err != nil {
		return "", err
	}
	repository := reference.Context()
	if login, known := l.found[repository.Name()]; known {
		return login, nil
	}
	l.found[repository.Name()] = ""
	login, err := usersLogin(ctx, repository)
	if err != nil || login == nil {
		return "", err
	}
	text, err := json.Marshal(map[string]map[string]*authn.AuthConfig{"auths": {repository.RegistryStr(): login}})
	l.found[repository.Name()] = string(text)
	return string(text), err
}

// usersLogin returns the first login that Docker or Podman keeps for a repository, or nil.
func usersLogin(ctx context.Context, repository name.Repository) (*authn.AuthConfig, error) {
	login, err := remote.LoginInVariable(os.Getenv(imagespec.LoginVariable), repository)
	home, _ := os.UserHomeDir()
	for _, path := range []string{
		os.Getenv("REGISTRY_AUTH_FILE"),
		cmp.Or(os.Getenv("DOCKER_CONFIG"), home+"/.docker") + "/config.json",
		podmanLoginFile(),
		cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config") + "/containers/auth.json",
	} {
		if login != nil || err != nil {
			break
		}
		if info, statErr := os.Stat(path); statErr == nil && info.Size() > 0 {
			login, err = remote.LoginInFile(ctx, path, repository, os.Stderr)
		}
	}
	return login, err
}

// podmanLoginFile is where "podman login" writes on Linux.
func podmanLoginFile() string {
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
		return dir + "/containers/auth.json"
	}
	return fmt.Sprintf("/run/containers/%d/auth.json", os.Getuid())
}
