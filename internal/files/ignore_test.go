package files_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/billet-sched/billet/internal/files"
)

// sent returns the files and links that a scan of dir finds.
func sent(t *testing.T, dir string) (names []string) {
	t.Helper()
	for _, e := range scan(t, dir).Entries {
		if !e.Mode.IsDir() {
			names = append(names, e.Path)
		}
	}
	return names
}

func wantSent(t *testing.T, dir string, want ...string) {
	t.Helper()
	slices.Sort(want)
	if diff := cmp.Diff(want, sent(t, dir), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("sent of %s (-want +got):\n%s", dir, diff)
	}
}

func withoutUsersGitSettings(t *testing.T) (home string) {
	home = t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	return home
}

func git(t *testing.T, dir string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	out, err := exec.Command("git", slices.Concat([]string{"-C", dir, "-c", "user.name=a", "-c", "user.email=a@example.com"}, args)...).Output()
	check(t, err)
	return string(out)
}

func listedByGit(t *testing.T, dir string) []string {
	t.Helper()
	listed := git(t, dir, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
	return strings.FieldsFunc(listed, func(r rune) bool { return r == 0 })
}

func wantAsGit(t *testing.T, dir string) {
	t.Helper()
	wantSent(t, dir, listedByGit(t, dir)...)
}

func TestPatternsMeanWhatTheyDoToGit(t *testing.T) {
	withoutUsersGitSettings(t)
	l := layout{"link": "-> a", "tracked": ""}
	for _, dir := range []string{"", "a/", "a/b/", "a/b/c/", "b/", "b/a/", "doc.d/"} {
		for _, name := range []string{"x.o", "x.c", "X1", "#h", "!i", "sp ", "{a,b}", "[z]", "]", "-", ".env", "é"} {
			l[dir+name] = ""
		}
	}
	dir := l.write(t)
	git(t, dir, "init", "-q")
	// With this, no rule leaves the directory empty.
	git(t, dir, "add", "tracked")
	for _, rules := range []string{
		"*.o", "/x.o", "a/x.o", "a", "a/", "/a/", "b/a", "link/", "link", "*.d/", "a/*", "a/*/", "a/**", "a/**/", "**/b", "**/b/x.o", "a/**/x.o", "a/**/c/**",
		"**", "*", "/*\n!/a", "*\n!*/\n!*.c", "a/\n!a/x.c", "a/*\n!a/b", "*.o\n!a/**", "!x.o\n*.o", "x**", "*/x.o", "x.?", "x.[oc]", "x.[!o]", "x.[^o]",
		"[A-Z][[:digit:]]", "[[:punct:]]*", "[]]", "[!]]1", "[a-]", "#h", `\#h`, `\!i`, `sp\ `, "sp ", "x.o   ", " x.o", "{a,b}", `\[z\]`, "[z", `x.o\`, "/", "!", ".*",
		"\ufeffx.o\r\n.env\r\n", "é",
	} {
		t.Run(rules, func(t *testing.T) {
			layout{".gitignore": rules}.writeTo(t, dir)
			wantAsGit(t, dir)
		})
	}
}

func TestEveryIgnoreFileOfARepositoryCounts(t *testing.T) {
	layout{".config/git/ignore": "*.global"}.writeTo(t, withoutUsersGitSettings(t))
	contents := layout{
		"a.global": "", "a.excluded": "", "a.o": "", "src/a.global": "", "src/a.excluded": "", "src/a.o": "", "src/main.c": "",
		"src/gen/a.c": "", "src/sub/keep.o": "", "src/sub/local": "", "src/vendor/untracked.c": "",
	}
	dir := layout{
		".gitignore": "*.o\n/src/gen\nvendor/\n", "src/sub/.gitignore": "!keep.o\n/local\n", "src/tracked.o": "", "src/vendor/lib/tracked.c": "",
	}.write(t)
	git(t, dir, "init", "-q")
	git(t, dir, "add", "--force", ".")
	git(t, dir, "commit", "-qm", "first")
	layout{".git/info/exclude": "*.excluded"}.writeTo(t, dir)
	linked := filepath.Join(t.TempDir(), "linked")
	git(t, dir, "worktree", "add", "-q", linked)
	for _, top := range []string{dir, linked} {
		contents.writeTo(t, top)
		wantAsGit(t, top)
		wantAsGit(t, top+"/src")
	}
	wantSent(t, dir+"/src", "main.c", "sub/.gitignore", "sub/keep.o", "tracked.o", "vendor/lib/tracked.c")
}

func TestANestedRepositoryHasItsOwnRules(t *testing.T) {
	withoutUsersGitSettings(t)
	dir := layout{".gitignore": "*.o", "a.o": "", "lib/.git": "gitdir: gone", "lib/.gitignore": "*.a", "lib/b.o": "", "lib/b.a": ""}.write(t)
	wantSent(t, dir, ".gitignore", "lib/.gitignore", "lib/b.o")
}

func TestBilletignoreOverridesGit(t *testing.T) {
	withoutUsersGitSettings(t)
	dir := layout{
		".gitignore": "build/\n*.bin\nmodels/\n", ".billetignore": "docs/\r\n!*.bin\r\n!build/out/app\r\n!models/\r\n!gen/a.c\r\n",
		"docs/tracked": "", "a.bin": "", "build/out/app": "", "build/out/b.bin": "", "build/tmp/x": "", "models/m": "",
		"gen/.gitignore": "*", "gen/a.c": "", "gen/b.c": "",
	}.write(t)
	git(t, dir, "init", "-q")
	git(t, dir, "add", "docs")
	wantSent(t, dir, ".billetignore", ".gitignore", "a.bin", "build/out/app", "gen/a.c", "models/m")
	if scan(t, dir).Find("build/tmp") != nil {
		t.Error("an ignored directory was sent")
	}
}

func TestADirectoryThatIsNamedIsSent(t *testing.T) {
	withoutUsersGitSettings(t)
	dir := layout{
		".git/": "", ".gitignore": "build/\n*.o\ndata/*\n!data/.gitkeep\n.env\n", ".billetignore": "large/**\n",
		"build/a.o": "", "build/deep/b.o": "", "data/.gitkeep": "", "data/sub/a.csv": "", "data/.env": "", "large/a": "",
		".venv/.gitignore": "*", ".venv/bin/python": "",
	}.write(t)
	wantSent(t, dir+"/build", "a.o", "deep/b.o")
	wantSent(t, dir+"/build/deep", "b.o")
	wantSent(t, dir+"/data", ".gitkeep", "sub/a.csv")
	wantSent(t, dir+"/large", "a")
	wantSent(t, dir+"/.venv", ".gitignore", "bin/python")
}

func TestADirectoryThatTheRulesLeaveEmptyIsRefused(t *testing.T) {
	withoutUsersGitSettings(t)
	dir := layout{
		".git/": "", ".gitignore": "*.csv", "data/.gitkeep": "", "data/2024/a.csv": "",
		"closed/.billetignore": "*", "closed/a": "", "empty/.gitkeep": "",
	}.write(t)
	_, err := files.ScanDirectory(t.Context(), dir+"/data")
	wantError(t, err, `everything in it is ignored, such as "2024/a.csv"`)
	_, err = files.ScanDirectory(t.Context(), dir+"/closed")
	wantError(t, err, "everything in it is ignored")
	wantSent(t, dir+"/empty", ".gitkeep")
}

func TestAProjectInAHomeThatGitIgnoresIsSent(t *testing.T) {
	for _, rules := range []string{"*", "/*", "*\n!*/"} {
		home := layout{".git/": "", ".gitignore": rules, "p/.gitignore": ".env", "p/.env": "", "p/src/a.c": ""}.writeTo(t, withoutUsersGitSettings(t))
		wantSent(t, home+"/p", ".gitignore", "src/a.c")
	}
}

func TestRulesAreFoundFromADirectoryThatWasEnteredByALink(t *testing.T) {
	withoutUsersGitSettings(t)
	dir := layout{"repo/.gitignore": ".env", "repo/.env": "", "repo/sub/a": "", "short": "-> repo/sub"}.write(t)
	t.Chdir(dir + "/short")
	wantSent(t, "..", ".gitignore", "sub/a")
}

func TestAnUnreadableFileIsAnErrorByPath(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("root can read everything")
	}
	dir := layout{"sub/secret": "x"}.write(t)
	check(t, os.Chmod(dir+"/sub/secret", 0))
	_, err := files.ScanDirectory(t.Context(), dir)
	wantError(t, err, dir+"/sub/secret: permission denied")
}
