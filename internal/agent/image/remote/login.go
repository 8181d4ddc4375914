package remote

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/billet-sched/billet/internal/text/imagespec"
)

const helperTimeout = time.Minute

// dockerConfig is the part of Docker's config.json that is about logins. Docker's own package for it
// also takes logins from the agent's variables, and cannot stop a helper that hangs.
type dockerConfig struct {
	Auths       map[string]authn.AuthConfig `json:"auths"`
	CredHelpers map[string]string           `json:"credHelpers"`
	CredsStore  string                      `json:"credsStore"`
}

// parseConfig drops the decoder's error, which may quote the text.
func parseConfig(text []byte, source string) (config dockerConfig, err error) {
	if json.Unmarshal(text, &config) != nil {
		return config, errors.New(source + ` is not a Docker config file, as in {"auths":{"REGISTRY":{"auth":"base64 of USER:PASSWORD"}}}`)
	}
	return config, nil
}

// LoginInVariable takes the text of imagespec.LoginVariable, and returns nil if that has no login for the repository.
// It never runs a helper.
func LoginInVariable(text string, repository name.Repository) (*authn.AuthConfig, error) {
	if text == "" {
		return nil, nil
	}
	config, err := parseConfig([]byte(text), imagespec.LoginVariable)
	return config.stored(repository), err
}

// CheckAuthFile says why a file cannot serve as Config.AuthFile.
func CheckAuthFile(path string) error {
	_, err := readConfig(path)
	return err
}

func readConfig(path string) (dockerConfig, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return dockerConfig{}, err
	}
	return parseConfig(text, path)
}

// LoginInFile returns nil if a Docker config file has no login for the repository.
// It runs the helper that the file names, whose messages go to stderr unless that is nil.
func LoginInFile(ctx context.Context, path string, repository name.Repository, stderr io.Writer) (*authn.AuthConfig, error) {
	config, err := readConfig(path)
	if err != nil {
		return nil, err
	}
	helper := cmp.Or(closest(config.CredHelpers, repository), config.CredsStore)
	if helper == "" {
		return config.stored(repository), nil
	}
	login, err := askHelper(ctx, "docker-credential-"+helper, repository.RegistryStr(), stderr)
	return cmp.Or(login, config.stored(repository)), err
}

func (c dockerConfig) stored(repository name.Repository) *authn.AuthConfig {
	login := closest(c.Auths, repository)
	if login == (authn.AuthConfig{}) {
		return nil
	}
	return &login
}

// closest returns the value whose key names the most of a repository. A key is a registry, a URL of it,
// or a registry and the start of a path.
func closest[T any](entries map[string]T, repository name.Repository) (value T) {
	longest := 0
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		scope := strings.TrimSuffix(key, "/")
		if _, url, ok := strings.Cut(key, "://"); ok {
			scope, _, _ = strings.Cut(url, "/")
		}
		scope += "/"
		if path, ok := strings.CutPrefix(scope, "docker.io/"); ok {
			scope = name.DefaultRegistry + "/" + path
		}
		if strings.HasPrefix(repository.Name()+"/", scope) && len(scope) > longest {
			value = entries[key]
			longest = len(scope)
		}
	}
	return value
}

// askHelper follows the protocol of Docker's credential helpers. It returns nil if the helper has no login.
func askHelper(ctx context.Context, program, registry string, stderr io.Writer) (*authn.AuthConfig, error) {
	if registry == name.DefaultRegistry {
		registry = authn.DefaultAuthKey
	}
	ctx, cancel := context.WithTimeout(ctx, helperTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, "get")
	cmd.Stdin = strings.NewReader(registry)
	cmd.Stderr = stderr
	cmd.WaitDelay = time.Second
	output, err := cmd.Output()
	var answer struct{ Username, Secret string }
	switch {
	case err != nil && strings.Contains(string(output), "credentials not found"):
		return nil, nil
	case err != nil && ctx.Err() != nil:
		return nil, &Away{Reason: fmt.Sprintf("%s has not answered in %s", program, helperTimeout)}
	case err != nil:
		return nil, fmt.Errorf("%s has failed: %w", program, err)
	case json.Unmarshal(output, &answer) != nil:
		return nil, fmt.Errorf("%s has not answered in JSON", program)
	case answer.Secret == "":
		return nil, nil
	case answer.Username == "<token>":
		return &authn.AuthConfig{IdentityToken: answer.Secret}, nil
	}
	return &authn.AuthConfig{Username: answer.Username, Password: answer.Secret}, nil
}
