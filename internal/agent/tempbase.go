package agent

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/taskuser"
)

const systemTemp = "/tmp"

// chooseTempBase returns the directory beneath which attempts get their temporary directories:
// the agent's own, or else /tmp. It returns "" if neither will do.
func (c Config) chooseTempBase(user *taskuser.User) string {
	if c.RunAsSubmitter {
		user = taskuser.Nobody()
	}
	candidates := slices.Compact([]string{os.TempDir(), systemTemp})
	if runtime.GOOS == "darwin" && strings.HasPrefix(candidates[0], "/var/folders/") {
		// The default of macOS is so long that it would leave no room for the name of a socket.
		candidates = candidates[1:]
	}
	for _, dir := range candidates {
		base, err := checkTempBase(dir, user)
		if err == nil {
			return base
		}
		c.Log.Warn().Err(err).Msg("tasks cannot have their temporary directories in " + dir)
	}
	return ""
}

// checkTempBase returns a directory's path without links, unless the tasks' user cannot reach it
// or any local user could replace what is made there.
func checkTempBase(dir string, user *taskuser.User) (string, error) {
	passed := traversal{dirs: map[string]bool{}, links: map[string]uint32{}}
	base, err := passed.follow(dir)
	if err != nil {
		return "", err
	}
	if err := unix.Access(base+"/.", unix.R_OK|unix.W_OK); err != nil {
		return "", err
	}
	passed.dirs[base] = true
	for _, above := range slices.Sorted(maps.Keys(passed.dirs)) {
		var stat syscall.Stat_t
		if syscall.Stat(above, &stat) == nil && stat.Mode&syscall.S_IWOTH != 0 && stat.Mode&syscall.S_ISVTX == 0 {
			return "", fmt.Errorf("any user can replace what is in %s; set its sticky bit with chmod +t", above)
		}
	}
	if user == nil {
		return base, nil
	}
	rights, err := user.Rights(base)
	if err == nil && !rights[base].Search {
		err = errors.New("user " + user.Name + " cannot enter it")
	}
	return base, err
}
