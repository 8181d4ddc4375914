package layer

import (
	"os"
	"slices"
	"strconv"

	"github.com/moby/sys/user"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/overlay"
	"github.com/billet-sched/billet/internal/agent/taskuser"
)

const (
	// rangeSize is how many ids a container has. A file of any other belongs to nobody.
	rangeSize = 1 << 16
	nobody    = 65534
	// fixedStart lies above the ranges of useradd, SSSD and systemd's containers, and below FreeIPA's.
	fixedStart = 2_100_000_000
)

// Mapping is a container's user namespace, as driver.Image describes it. The first range of each is the image's user.
type Mapping struct{ UIDs, GIDs []driver.IDRange }

// Account is the ids of the host that a container may have.
type Account struct {
	UID, GID int
	// SpareUIDs and SpareGIDs each begin a range that is nobody's. They are zero if this process cannot give such ids away.
	SpareUIDs, SpareGIDs int
	// SharedSpares means that the account is one owner's, and has no ranges of its own.
	SharedSpares bool
}

// AccountOf takes the user that tasks run as, or nil for the agent's own.
func AccountOf(u *taskuser.User) Account {
	if u == nil {
		u = &taskuser.User{UID: os.Geteuid(), GID: os.Getegid()}
	}
	account := Account{UID: u.UID, GID: u.GID}
	if !overlay.IsMachineRoot() {
		return account
	}
	// What cannot be read counts as empty.
	uids, gids := []int{u.UID}, []int{u.GID}
	users, _ := user.ParsePasswdFile("/etc/passwd")
	for _, other := range users {
		uids = append(uids, other.Uid)
	}
	groups, _ := user.ParseGroupFile("/etc/group")
	for _, group := range groups {
		gids = append(gids, group.Gid)
	}
	subUIDs, _ := user.ParseSubIDFile("/etc/subuid")
	subGIDs, _ := user.ParseSubIDFile("/etc/subgid")
	account.SpareUIDs = spareRange(u, subUIDs, uids)
	account.SpareGIDs = spareRange(u, subGIDs, gids)
	account.SharedSpares = u.Personal && (account.SpareUIDs == fixedStart || account.SpareGIDs == fixedStart)
	return account
}

// spareRange returns the start of the user's subordinate ids, if they are enough and nobody else's. Otherwise it is fixedStart.
func spareRange(u *taskuser.User, ranges []user.SubID, taken []int) int {
	isOwn := func(r user.SubID) bool { return r.Name == u.Name || r.Name == strconv.Itoa(u.UID) }
	for _, r := range ranges {
		start, end := r.SubID, r.SubID+rangeSize
		holds := func(id int) bool { return int64(id) >= start && int64(id) < end }
		overlaps := func(other user.SubID) bool {
			return !isOwn(other) && other.SubID < end && other.SubID+other.Count > start
		}
		fits := r.Count >= rangeSize && start >= rangeSize && start <= fixedStart
		if isOwn(r) && fits && !slices.ContainsFunc(taken, holds) && !slices.ContainsFunc(ranges, overlaps) {
			return int(start)
		}
	}
	return fixedStart
}

// Map returns the mapping in which an image's user is the account.
func (a Account) Map(uid, gid int) Mapping {
	return Mapping{UIDs: mapIDs(uid, a.UID, a.SpareUIDs), GIDs: mapIDs(gid, a.GID, a.SpareGIDs)}
}

func mapIDs(inside, host, spare int) []driver.IDRange {
	ranges := []driver.IDRange{{Inside: inside, Host: host, Size: 1}}
	if spare == 0 {
		return ranges
	}
	if inside > 0 {
		ranges = append(ranges, driver.IDRange{Inside: 0, Host: spare, Size: min(inside, rangeSize)})
	}
	if next := inside + 1; next < rangeSize {
		ranges = append(ranges, driver.IDRange{Inside: next, Host: spare + next, Size: rangeSize - next})
	}
	return ranges
}

func (m Mapping) single() bool { return len(m.UIDs) == 1 }

// HasGroup reports whether a group exists in the container.
func (m Mapping) HasGroup(gid int) bool {
	_, ok := lookUp(m.GIDs, gid)
	return ok
}

// Key is the same for two mappings only if they give every file the same owner.
func (m Mapping) Key() any {
	if m.single() {
		return [2]int{m.UIDs[0].Host, m.GIDs[0].Host}
	}
	return m
}

// onHost returns who owns a file of the image.
func (m Mapping) onHost(uid, gid int) (hostUID, hostGID int) {
	return ownerOf(m.UIDs, uid), ownerOf(m.GIDs, gid)
}

func ownerOf(ranges []driver.IDRange, id int) int {
	for _, candidate := range []int{id, nobody} {
		if host, ok := lookUp(ranges, candidate); ok {
			return host
		}
	}
	return ranges[0].Host
}

func lookUp(ranges []driver.IDRange, id int) (host int, ok bool) {
	for _, r := range ranges {
		if id >= r.Inside && id-r.Inside < r.Size {
			return r.Host + id - r.Inside, true
		}
	}
	return 0, false
}
