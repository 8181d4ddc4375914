package image

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/agent/cache"
	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/internal/platform/fsync"
)

// Each item of the cache is a directory in Layout.Images with a random name, which is never used again:
//
//	content       a layer's files, or a manifest as JSON
//	for-<hash>    an empty file for each audience that may use it
//	note          its name and size. The time of this file is its last use.
//
// The note is written once the rest is on the disk, and is removed before the rest. A directory without one is abandoned.
const (
	contentFile = "content"
	noteFile    = "note"
)

type note struct {
	Name   string `json:"name"`
	Bytes  int64  `json:"bytes"`
	Inodes int64  `json:"inodes"`
}

// nameOf returns a name that differs if any of the parts does.
func nameOf(kind string, parts ...any) string {
	text, _ := json.Marshal(parts)
	return fmt.Sprintf("%s-%x", kind, sha256.Sum256(text))
}

func (s *Store) itemsDir() string { return filepath.Join(s.Dir.Images(), "items") }

// newDirectory makes a directory without a note.
func (s *Store) newDirectory() (string, error) {
	if err := os.MkdirAll(s.itemsDir(), 0o700); err != nil {
		return "", err
	}
	return os.MkdirTemp(s.itemsDir(), "")
}

// makeItem has fill create the content of a new item.
func (s *Store) makeItem(fill func(content string) error) (cache.Item, error) {
	dir, err := s.newDirectory()
	if err != nil {
		return cache.Item{}, err
	}
	if err := fill(filepath.Join(dir, contentFile)); err != nil {
		s.remove(dir)
		return cache.Item{}, err
	}
	size, _ := diskspace.Used(dir, time.Time{})
	return cache.Item{Path: dir, Size: size}, nil
}

// markUsed renews the notes of some held items, by name, and writes those that are missing.
func (s *Store) markUsed(items map[string]cache.Item) error {
	now := time.Now()
	synced := false
	for name, item := range items {
		path := filepath.Join(item.Path, noteFile)
		if os.Chtimes(path, now, now) == nil {
			continue
		}
		if !synced {
			if err := syncFileSystem(item.Path); err != nil {
				return err
			}
			synced = true
		}
		// Another pull may write the same note, so it is never truncated.
		text, _ := json.Marshal(note{name, item.Size.Bytes, item.Size.Inodes})
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		_, err = file.Write(text)
		if err := errors.Join(err, file.Close()); err != nil {
			return errors.Join(err, os.Remove(path))
		}
	}
	return nil
}

func removeItem(dir string) error {
	err := os.Remove(filepath.Join(dir, noteFile))
	if err == nil {
		err = fsync.Path(dir)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return workdir.RemoveAll(dir)
}

// listItems puts what earlier agents left in the cache, and returns the directories that are abandoned.
func (s *Store) listItems() (abandoned []string) {
	type listed struct {
		note
		dir  string
		used time.Time
	}
	var items []listed
	entries, _ := os.ReadDir(s.itemsDir())
	for _, entry := range entries {
		item := listed{dir: filepath.Join(s.itemsDir(), entry.Name())}
		path := filepath.Join(item.dir, noteFile)
		text, _ := os.ReadFile(path)
		info, err := os.Stat(path)
		if err != nil || json.Unmarshal(text, &item.note) != nil {
			abandoned = append(abandoned, item.dir)
			continue
		}
		item.used = info.ModTime()
		items = append(items, item)
	}
	slices.SortFunc(items, func(a, b listed) int { return a.used.Compare(b.used) })
	hold := s.cache.Hold()
	defer hold.Release()
	for _, item := range items {
		found := cache.Item{Path: item.dir, Size: diskspace.Amount{Bytes: item.Bytes, Inodes: item.Inodes}}
		kept, _ := hold.Get(context.Background(), item.Name, func() (cache.Item, error) { return found, nil })
		if kept != found {
			abandoned = append(abandoned, item.dir)
		}
	}
	return abandoned
}
