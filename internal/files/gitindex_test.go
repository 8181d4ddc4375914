package files_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/files"
)

func TestTrackedFilesAreSentWithoutGit(t *testing.T) {
	withoutUsersGitSettings(t)
	l := layout{".gitignore": "*.o", "a.c": "", "new\nline \xff.o": "", strings.Repeat("long", 60) + "/a.o": "", "z.o": ""}
	for i := range 200 {
		l[fmt.Sprintf("many/%03d.o", i)] = ""
	}
	for _, format := range []struct{ hash, option string }{
		{"sha1", "--index-version=2"},
		{"sha1", "--index-version=4"},
		{"sha1", "--split-index"},
		{"sha256", "--index-version=2"},
		{"sha256", "--index-version=4"},
		{"sha256", "--split-index"},
	} {
		t.Run(format.hash+format.option, func(t *testing.T) {
			dir := l.write(t)
			git(t, dir, "init", "-q", "--object-format", format.hash)
			git(t, dir, "config", "splitIndex.maxPercentChange", "100")
			git(t, dir, "add", "--force", ".")
			git(t, dir, "update-index", format.option)
			git(t, dir, "rm", "-q", "--cached", "many/0[1-9]*", "many/1[0-4]*", "z.o")
			layout{"intended.o": "", "untracked.o": ""}.writeTo(t, dir)
			git(t, dir, "add", "--force", "--intent-to-add", "intended.o")
			want := listedByGit(t, dir)
			t.Setenv("PATH", "")
			wantSent(t, dir, want...)
		})
	}
}

func TestASubmodulesTrackedFilesAreSent(t *testing.T) {
	withoutUsersGitSettings(t)
	library := layout{".gitignore": "*.o", "tracked.o": ""}.write(t)
	git(t, library, "init", "-q")
	git(t, library, "add", "--force", ".")
	git(t, library, "commit", "-qm", "first")
	dir := layout{".gitignore": "vendor/"}.write(t)
	git(t, dir, "init", "-q")
	git(t, dir, "-c", "protocol.file.allow=always", "submodule", "add", "-q", "--force", library, "vendor/lib")
	layout{"vendor/lib/built.o": "", "vendor/lib/new.c": "", "vendor/other": ""}.writeTo(t, dir)
	wantSent(t, dir, ".gitignore", ".gitmodules", "vendor/lib/.gitignore", "vendor/lib/new.c", "vendor/lib/tracked.o")
}

func TestAScanRunsNoProgramOfTheRepository(t *testing.T) {
	withoutUsersGitSettings(t)
	dir := layout{".gitignore": "*.o", "a.o": ""}.write(t)
	git(t, dir, "init", "-q")
	git(t, dir, "add", "--force", ".")
	marks := t.TempDir()
	hook := dir + "/.git/post-index-change"
	check(t, os.WriteFile(hook, []byte("#!/bin/sh\ntouch '"+marks+"/ran'\n"), 0o755))
	git(t, dir, "config", "core.hooksPath", dir+"/.git")
	git(t, dir, "config", "core.fsmonitor", hook)
	git(t, dir, "config", "pager.config", hook)
	wantSent(t, dir, ".gitignore", "a.o")
	wantLayout(t, marks, layout{})
}

func TestADamagedIndexIsAnErrorByPath(t *testing.T) {
	withoutUsersGitSettings(t)
	dir := layout{".gitignore": "*.o", "a.o": ""}.write(t)
	git(t, dir, "init", "-q")
	git(t, dir, "add", "--force", ".")
	index, err := os.ReadFile(dir + "/.git/index")
	check(t, err)
	for _, damaged := range []string{"", string(index[:len(index)/2]), string(index[:len(index)-1]), "DIRC\x00\x00\x00\x04" + strings.Repeat("\xff", 200)} {
		layout{".git/index": damaged}.writeTo(t, dir)
		_, err = files.ScanDirectory(t.Context(), dir)
		wantError(t, err, ".git/index: git's index is damaged")
	}
}
