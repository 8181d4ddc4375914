package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
	"github.com/billet-sched/billet/tests/need"
)

// These tests run the examples with files as a user would, with nothing but credentials.

func copyExample(c *harness.Cluster, name string) (dir string) {
	dir = c.Path(name)
	expect.NoError(c.T, os.CopyFS(dir, os.DirFS(filepath.Join(harness.Checkout, "examples", name))))
	return dir
}

func billetWithCreds(c harness.Secured, user string, args ...string) harness.Result {
	c.T.Helper()
	return c.Run("billet", append(args, "--creds", c.Creds("clients/"+user))...)
}

func TestAWorkingCopyIsTestedInShards(t *testing.T) {
	t.Parallel()
	git := need.Tool(t, "git")
	c := harness.StartSecured(t, false)
	c.AddHost("h2")
	dir := copyExample(c.Cluster, "ci")
	c.MustRun(git, "-C", dir, "init")
	c.MustRun(git, "-C", dir, "add", ".")
	c.MustRun(git, "-C", dir, "-c", "user.name=ann", "-c", "user.email=ann@example.com", "commit", "-m", "first")
	// The uncommitted edit adds a ninth case, which fails in shard 1.
	c.WriteFile("ci/cases.txt", harness.ReadFile(t, filepath.Join(dir, "cases.txt"))+"wrong Right\n")

	if r := billetWithCreds(c, "ann", "submit", filepath.Join(dir, "job.yaml"), "--wait"); r.Code != 1 {
		t.Fatalf("the job gave %+v", r)
	}
	if r := billetWithCreds(c, "ann", "fetch", "unit-tests", "--to", c.Path("reports")); r.Code != 0 {
		t.Fatalf("fetch gave %+v", r)
	}
	for shard, want := range []struct{ cases, failures int }{{2, 0}, {3, 1}, {2, 0}, {2, 0}} {
		report := harness.ReadFile(t, c.Path(fmt.Sprintf("reports/%d/report.xml", shard)))
		if strings.Count(report, "<testcase") != want.cases || strings.Count(report, "<failure") != want.failures {
			t.Errorf("shard %d reports\n%s", shard, report)
		}
	}
	for _, user := range []string{"bob", "reader"} {
		r := billetWithCreds(c, user, "fetch", "unit-tests", "--to", c.Path(user))
		if written, _ := os.ReadDir(c.Path(user)); r.Code == 0 || !strings.Contains(r.Stderr, "belongs to ann") || len(written) > 0 {
			t.Errorf("%s's fetch gave %+v, and wrote %v", user, r, written)
		}
	}
}

func TestAPipelineOutlivesItsFirstHost(t *testing.T) {
	t.Parallel()
	c := harness.StartSecured(t, false)
	dir := copyExample(c.Cluster, "wordcount")
	// Each host is a zone, and the later steps wait for h2.
	pipeline := harness.ReadFile(t, filepath.Join(dir, "pipeline.yaml"))
	path := c.WriteFile("wordcount/pipeline.yaml", strings.ReplaceAll(pipeline, "    after:", "    zone: h2\n    after:"))
	if r := billetWithCreds(c, "ann", "submit", path); r.Code != 0 {
		t.Fatalf("submit gave %+v", r)
	}
	expect.NoError(t, os.RemoveAll(dir))
	c.AwaitState("split", api.Succeeded)
	c.Agents["h1"].Kill()
	expect.Eventually(t, func() error { return os.RemoveAll(c.Path("h1")) })

	c.AddHost("h2")
	c.AwaitState("rank", api.Succeeded)
	if r := billetWithCreds(c, "ann", "fetch", "rank", "--to", c.Path("result")); r.Code != 0 {
		t.Fatalf("fetch gave %+v", r)
	}
	if top := harness.ReadFile(t, c.Path("result/top.txt")); top != "9 the\n5 task\n3 a\n" {
		t.Errorf("the top words are\n%s", top)
	}
}
