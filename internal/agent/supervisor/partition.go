package supervisor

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

// ownerNote is a link whose target is the name of a directory's owner. Unlike a file, it cannot be half written.
func (l layout) ownerNote(dir string) string {
	return l.path("supervisor", "owners", strings.TrimPrefix(dir, string(l)))
}

// asideOf is where an owner's directory is while another has its place.
func asideOf(dir, owner string) string {
	if owner == "" {
		return dir + ".unknown-owner"
	}
	sum := sha256.Sum256([]byte(owner))
	return fmt.Sprintf("%s.%x", dir, sum[:16])
}

// NotePartitionOwner records whose data a partition's directory holds.
func (r *Runner) NotePartitionOwner(service string, partition int, owner string) error {
	note := r.dir.ownerNote(r.dir.partition(service, partition))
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
// The partition must be held, and nothing may run in it. A repeat completes what a crash cut short.
func (j *Janitor) ClaimPartition(service string, partition int, owner string, inherit bool) (aside string, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	l := j.runner.dir
	dir := l.partition(service, partition)
	last, err := os.Readlink(l.ownerNote(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	stays := last == owner || last == "" && (inherit || !l.made(dir))
	if !stays && present(dir) {
		aside = asideOf(dir, last)
		if err := l.moveLasting(dir, aside); err != nil {
			return "", err
		}
		j.released.put(aside)
	}
	if err := j.runner.NotePartitionOwner(service, partition, owner); err != nil {
		return aside, err
	}
	if own := asideOf(dir, owner); !present(dir) && present(own) {
		return aside, l.moveLasting(own, dir)
	}
	return aside, nil
}

// moveLasting renames a directory, and its receipt if it has one.
func (l layout) moveLasting(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	err := os.Rename(l.receipt(from), l.receipt(to))
	if errors.Is(err, fs.ErrNotExist) {
		// A receipt that outlived an earlier directory must not pass for this one's.
		_ = os.Remove(l.receipt(to))
		return nil
	}
	return err
}
