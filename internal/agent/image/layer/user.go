package layer

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	archive "github.com/moby/go-archive"
	"github.com/moby/sys/user"

	"github.com/billet-sched/billet/internal/agent/driver"
)

// StatedIDs returns the ids of an image's USER, if they are known without its files.
func StatedIDs(spec string) (uid, gid int, ok bool) {
	name, group, _ := strings.Cut(spec, ":")
	if name == "" || name == "0" || name == "root" {
		name = "0"
		group = cmp.Or(group, "0")
	}
	uid, uidErr := strconv.Atoi(name)
	gid, gidErr := strconv.Atoi(group)
	return uid, gid, uidErr == nil && gidErr == nil && validID(uid) && validID(gid)
}

func validID(id int) bool { return id >= 0 && id < math.MaxInt32 }

// mattersToUsers reports whether an entry may be, hide or lead to /etc/passwd or /etc/group.
func mattersToUsers(h *tar.Header) bool {
	name := path.Base(h.Name)
	isTable := h.Typeflag != tar.TypeLink && (strings.HasSuffix(name, "passwd") || strings.HasSuffix(name, "group"))
	isWhiteout := h.Typeflag != tar.TypeLink && strings.HasPrefix(name, archive.WhiteoutPrefix)
	return isTable || isWhiteout || h.Typeflag == tar.TypeSymlink || h.Name == "etc" && h.Typeflag != tar.TypeLink
}

// LookUpUser finds an image's USER in its own /etc/passwd and /etc/group, by Docker's rules. layers has the topmost first.
func LookUpUser(layers []string, spec string) (driver.ImageUser, error) {
	passwd, err := readFile(layers, "/etc/passwd")
	if err != nil {
		return driver.ImageUser{}, err
	}
	groups, err := readFile(layers, "/etc/group")
	if err != nil {
		return driver.ImageUser{}, err
	}
	// Root needs no entry.
	passwd = append(passwd, "\nroot:x:0:0:::\n"...)
	found, err := user.GetExecUser(spec, nil, bytes.NewReader(passwd), bytes.NewReader(groups))
	if err != nil {
		return driver.ImageUser{}, fmt.Errorf("its USER %.100q is not in its /etc/passwd and /etc/group", spec)
	}
	if !validID(found.Uid) || !validID(found.Gid) {
		return driver.ImageUser{}, fmt.Errorf("its USER %.100q has an id that is out of range", spec)
	}
	result := driver.ImageUser{UID: found.Uid, GID: found.Gid, Home: found.Home}
	result.Groups = slices.Compact(slices.Sorted(slices.Values(found.Sgids)))
	named, _ := user.ParsePasswdFilter(bytes.NewReader(passwd), func(u user.User) bool { return u.Uid == found.Uid })
	if len(named) > 0 {
		result.Name = named[0].Name
	}
	return result, nil
}
