package inputs_test

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/internal/files/inputs"
	"github.com/billet-sched/billet/pkg/api"
)

// project returns a base directory, which has neighbours.
func project(t *testing.T) string {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"base/.gitignore": "build\nelsewhere\n", "base/build/app": "app", "base/src/main.c": "main",
		"data/small.csv": "1", "same/small.csv": "1", "same/more": "more", "other/small.csv": "2", "flat/src": "a file",
	} {
		file := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(content), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	err := errors.Join(os.Symlink("../data", dir+"/base/elsewhere"), os.Symlink("data/small.csv", dir+"/latest"),
		os.Symlink("gone", dir+"/dangling"), syscall.Mkfifo(dir+"/fifo", 0o644))
	if err != nil {
		t.Fatal(err)
	}
	return dir + "/base"
}

// placed returns the files that inputs, each written PATH or PATH:TO, put in a working directory, in order.
func placed(t *testing.T, base, text string) (string, error) {
	var list []api.Input
	for word := range strings.FieldsSeq(text) {
		from, to, _ := strings.Cut(word, ":")
		list = append(list, api.Input{Path: from, To: to})
	}
	local, err := inputs.Find(base, []*[]api.Input{&list})
	if err != nil {
		return "", err
	}
	sources, err := local.Scan(t.Context())
	if err != nil {
		return "", err
	}
	local.Replace()
	var names []string
	for _, in := range list {
		for _, source := range sources {
			if string(source.Manifest) != in.Manifest || in.Path != "" {
				continue
			}
			for _, e := range source.Entries {
				if !e.Mode.IsDir() {
					names = append(names, path.Join(in.To, e.Path))
				}
			}
		}
	}
	return strings.Join(names, " "), nil
}

func TestWhereInputsGo(t *testing.T) {
	base := project(t)
	for text, want := range map[string]string{
		".":                                 ".gitignore src/main.c",
		"src/":                              "main.c",
		"src:code":                          "code/main.c",
		"./src/main.c":                      "src/main.c",
		base + "/build/app":                 "build/app",
		"../data/small.csv":                 "small.csv",
		"../latest":                         "latest",
		"../data/small.csv:in/a.csv":        "in/a.csv",
		"../data/small.csv:in/":             "in/small.csv",
		"src/main.c:.":                      "main.c",
		". build":                           ".gitignore src/main.c build/app",
		"elsewhere .":                       ".gitignore src/main.c elsewhere/small.csv",
		".:top build":                       "top/.gitignore top/src/main.c top/build/app",
		"../data ../same":                   "small.csv more small.csv",
		"../data ../other:.":                "small.csv small.csv",
		"../data/small.csv ../other:beside": "small.csv beside/small.csv",
	} {
		if got, err := placed(t, base, text); got != want || err != nil {
			t.Errorf("%s: got %q and %v, want %q", text, got, err, want)
		}
	}
}

func TestBadInputsAreRefusedByPath(t *testing.T) {
	t.Chdir(project(t))
	for text, want := range map[string]string{
		"none . missing":                       "\"none\" does not exist\nthe input \"missing\" does not exist",
		"*.c":                                  "not a pattern",
		"../dangling":                          `"../dangling" is a link to "gone"`,
		"../fifo":                              `"../fifo" is neither a file nor a directory`,
		"../data ../other":                     `"../data" and "../other" both have "small.csv"`,
		"../data/small.csv ../other/small.csv": `both have "small.csv"`,
		"src/main.c ../flat":                   `both have "src"`,
		"../flat src/main.c":                   `both have "src"`,
	} {
		if _, err := placed(t, "", text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
	if _, err := placed(t, "", "none"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%v does not match fs.ErrNotExist", err)
	}
}

func TestAPathIsScannedOnce(t *testing.T) {
	first, second := []api.Input{{Path: "."}, {Task: "build"}}, []api.Input{{Path: "../base/", To: "src"}}
	local, err := inputs.Find(project(t), []*[]api.Input{&first, &second})
	if err != nil {
		t.Fatal(err)
	}
	if sources, err := local.Scan(t.Context()); err != nil || len(sources) != 1 {
		t.Fatalf("got %d trees and %v", len(sources), err)
	}
	local.Replace()
	if first[0].Digest != second[0].Digest || first[1] != (api.Input{Task: "build"}) {
		t.Errorf("got %v and %v", first, second)
	}
}
