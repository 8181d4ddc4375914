package workdir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// A partition's directory outlasts its service, whose name another owner may then take.
// This file keeps each owner's directory for that owner.

// ownerLink is a link whose target is the name of a directory's owner. Unlike a file, it cannot be half written.
func (l Layout) ownerLink(dir string) string {
	return l.path("supervisor", "owners", strings.TrimPrefix(dir, string(l)))
}

// InputsNote is the file that says which inputs have been put in a partition's directory.
func (l Layout) InputsNote(dir string) string {
	return l.path("supervisor", "inputs", strings.TrimPrefix(dir, string(l)))
}

// asidePath is where an owner's directory is while another has its place.
func asidePath(dir, owner string) string {
	if owner == "" {
		return dir + ".unknown-owner"
	}
	sum := sha256.Sum256([]byte(owner))
	return fmt.Sprintf("%s.%x", dir, sum[:16])
}

// NotePartitionOwner records whose data a partition's directory holds.
func (l Layout) NotePartitionOwner(service string, partition int, owner string) error {
	note := l.ownerLink(l.Partition(service, partition))
	if noted, _ := os.Readlink(note); noted == owner {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(note), 0o700); err != nil {
		return err
	}
	next := note + ".new"
	_ = os.Remove(next) // A crash may have left it.
	if err := os.Symlink(owner, next); err != nil {
		return err
	}
	return os.Rename(next, note)
}

// ClaimPartition gives a partition's place to an owner. It sets another owner's directory
// aside and returns where, and brings back the owner's own. A directory without a noted
// owner stays if the agent's user made it, or if inherit is set.
//
// The partition must be pinned, and nothing may run in it. A repeat completes what a crash cut short.
func (c *Cleaner) ClaimPartition(service string, partition int, owner string, inherit bool) (aside string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.dir
	dir := l.Partition(service, partition)
	last, err := os.Readlink(l.ownerLink(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	stays := last == owner || last == "" && (inherit || !c.madeBySupervisor(dir))
	if !stays && exists(dir) {
		aside = asidePath(dir, last)
		if err := l.movePersistent(dir, aside); err != nil {
			return "", err
		}
		c.enqueue(aside)
	}
	if err := l.NotePartitionOwner(service, partition, owner); err != nil {
		return aside, err
	}
	if own := asidePath(dir, owner); !exists(dir) && exists(own) {
		return aside, l.movePersistent(own, dir)
	}
	return aside, nil
}

// movePersistent renames a directory, and the notes that it has.
func (l Layout) movePersistent(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return errors.Join(moveNote(l.marker(from), l.marker(to)), moveNote(l.InputsNote(from), l.InputsNote(to)))
}

func moveNote(from, to string) error {
	err := os.Rename(from, to)
	if errors.Is(err, fs.ErrNotExist) {
		// A note that outlived an earlier directory must not pass for this one's.
		_ = os.Remove(to)
		return nil
	}
	return err
}
