package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/billet-sched/billet/internal/agent/taskuser"
)

// ErrUser marks a refusal to run tasks as the configured user, or for want of one.
var ErrUser = errors.New("--task-user")

// chooseUser returns who tasks run as, or nil for the agent's own user.
func (c Config) chooseUser(ctx context.Context) (*taskuser.User, error) {
	root := os.Geteuid() == 0
	if c.User == "" {
		if c.RunAsSubmitter {
			return nil, nil
		}
		if root && c.hasCredentials() {
			return nil, errors.New("tasks would run as root, and could read the agent's credentials: " +
				"name an unprivileged user, or accept that with --task-user root")
		}
		if root {
			c.Log.Warn().Msg("tasks run as root; give runtime-agent an unprivileged user for them with --task-user")
		}
		return nil, nil
	}
	user, err := taskuser.Lookup(ctx, c.User)
	switch {
	case err != nil:
		return nil, err
	case user.UID == os.Geteuid():
		return nil, nil
	case !root:
		return nil, fmt.Errorf("only an agent that runs as root can run tasks as %s", user.Name)
	}
	return user, nil
}

func (c Config) hasCredentials() bool {
	o := &c.Conn.Opts
	inConfig := o.TLSConfig != nil && (len(o.TLSConfig.Certificates) > 0 || o.TLSConfig.GetClientCertificate != nil)
	certificate := inConfig || o.TLSCertCB != nil
	secret := len(c.SecretFiles)+len(c.urlSecrets()) > 0 || o.Password+o.Token+o.Nkey != ""
	callback := o.UserJWT != nil || o.UserInfo != nil || o.TokenHandler != nil
	return certificate || secret || callback
}

// urlSecrets returns the passwords and tokens in the servers' URLs, each up to its '@'.
func (c Config) urlSecrets() (secrets []string) {
	for _, server := range append([]string{c.Conn.Opts.Url}, c.Conn.Opts.Servers...) {
		if at := strings.LastIndex(server, "@"); at >= 0 {
			secrets = append(secrets, server[:at+1])
		}
	}
	return secrets
}

// showsSecret reports whether a word of a command line gives away the connection's password or token.
func (c Config) showsSecret(arg string) bool {
	if strings.HasPrefix(arg, "-") {
		_, arg, _ = strings.Cut(arg, "=")
	}
	inURL := slices.ContainsFunc(c.urlSecrets(), func(secret string) bool { return strings.Contains(arg, secret) })
	return inURL || arg != "" && (arg == c.Conn.Opts.Password || arg == c.Conn.Opts.Token)
}

// allowTraversal lets the user pass through the data directory, without which the kernel cannot
// say what it would reach there. undo reverts that, for a start that is refused.
func (c Config) allowTraversal(user *taskuser.User) (undo func() error, err error) {
	info, err := os.Stat(c.DataDir)
	if err != nil || user == nil || info.Mode()&0o011 == 0o011 {
		return func() error { return nil }, err
	}
	undo = func() error { return os.Chmod(c.DataDir, info.Mode()) }
	return undo, os.Chmod(c.DataDir, info.Mode()|0o011)
}

// checkUser checks that the user gains nothing by allowTraversal but the way to the tasks'
// directories.
func (c Config) checkUser(user *taskuser.User) error {
	if user == nil {
		return nil
	}
	// Whoever can change a directory or a link on the way to a file can put another in its place.
	passed := traversal{dirs: map[string]bool{}, links: map[string]uint32{}}
	data, err := passed.follow(c.DataDir)
	if err != nil {
		return err
	}
	passed.dirs[data] = true

	var faults []error
	fault := func(format string, args ...any) { faults = append(faults, fmt.Errorf(format, args...)) }
	if slices.ContainsFunc(os.Args[1:], c.showsSecret) {
		fault("every user can see the password or token on the agent's command line; " +
			"put it in the environment, or use a credentials file")
	}
	private := slices.Clone(c.SecretFiles)
	entries, err := os.ReadDir(data)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		private = append(private, filepath.Join(data, entry.Name()))
	}
	for i, path := range private {
		private[i], err = passed.follow(path)
		// A running agent's files come and go.
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, link := range slices.Sorted(maps.Keys(passed.links)) {
		if int(passed.links[link]) == user.UID {
			fault("user %s owns the link %s, which leads to the agent's files; give it to root", user.Name, link)
		}
	}
	given, _ := filepath.Abs(c.DataDir)

	dirs := slices.Sorted(maps.Keys(passed.dirs))
	rights, err := user.Rights(slices.Concat(private, dirs, []string{given})...)
	if err != nil {
		return err
	}
	for _, path := range private {
		if may := rights[path]; may.Read || may.Write {
			fault("user %s can read or change %s; give it to root, for root alone", user.Name, path)
		}
	}
	for _, dir := range dirs {
		// In a sticky directory, such as /tmp, a user can replace only what is that user's.
		info, err := os.Stat(dir)
		sticky := dir != data && err == nil && info.Mode()&os.ModeSticky != 0
		if may := rights[dir]; may.Own || may.Write && !sticky {
			fault("user %s can change %s, which holds the agent's files; make it writable by root alone", user.Name, dir)
		}
	}
	if !rights[given].Search {
		fault("user %s cannot reach the data directory %s; "+
			"let it pass through the directories above, or choose a --data-dir such as /var/lib/billet-agent", user.Name, given)
	}
	return errors.Join(faults...)
}

// maxLinks is as many as Linux follows in one path.
const maxLinks = 40

// traversal is the directories that paths lead through, and their links with the owner of each.
type traversal struct {
	dirs  map[string]bool
	links map[string]uint32
}

// follow resolves a path a name at a time, as the kernel does, and notes all that it passes.
func (w traversal) follow(path string) (string, error) {
	if !filepath.IsAbs(path) {
		cwd, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = cwd + "/" + path
	}
	at := "/"
	rest := strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		w.dirs[at] = true
		next := filepath.Join(at, rest[0])
		rest = rest[1:]
		var stat syscall.Stat_t
		if err := syscall.Lstat(next, &stat); err != nil {
			return "", fmt.Errorf("%s: %w", next, err)
		}
		if stat.Mode&syscall.S_IFMT != syscall.S_IFLNK {
			at = next
			continue
		}
		links++
		if links > maxLinks {
			return "", fmt.Errorf("%s: %w", path, syscall.ELOOP)
		}
		target, err := os.Readlink(next)
		if err != nil {
			return "", err
		}
		if filepath.IsAbs(target) {
			at = "/"
		}
		w.links[next] = stat.Uid
		rest = append(strings.Split(target, "/"), rest...)
	}
	return at, nil
}
