package manual

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/billet-sched/billet/tests/expect"
)

// fenced lets a page be written in a raw string.
func fenced(text string) []byte { return []byte(strings.ReplaceAll(text, "'''", "```")) }

func wantError(t *testing.T, about string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got the error %v, want %q", about, err, want)
	}
}

func TestFaultyUsageIsFound(t *testing.T) {
	for line, want := range map[string]string{
		`billet run --cpu "$N" -- make --no-such-flag`:      "",
		`sudo -u billet billet hosts`:                       "",
		`apt install billet --yes`:                          "",
		`billet statsu x`:                                   "statsu",
		`for h in a b; do billet drain; done`:               "HOST",
		`echo "$(billet tasks --nope)"`:                     "--nope",
		`sudo /usr/bin/runtime-agent --nope`:                "--nope",
		`docker compose exec scheduler billet hosts --nope`: "--nope",
		`go run ./cmd/scheduler --host-timeout soon >log &`: "soon",
		`docker compose run --rm -T billet hosts --nope`:    "--nope",
		`go test ./pkg/api -run '^$' -bench Nothing`:        "-bench Nothing matches nothing",
		`go test ./internal/nowhere`:                        "nowhere",
	} {
		commands, err := parseShell(excerpt{1, line})
		expect.NoError(t, err)
		calls := commands[0].calls
		wantError(t, line, checkCall(calls[len(calls)-1]), want)
	}
	wantError(t, "a mention", checkMention("billet drain HOST --force"), "no --force")
	wantError(t, "a mention", checkMention("billet explain ID"), "explain")
	wantError(t, "a mention", checkMention("pkg/nowhere"), "nowhere")
	wantError(t, "YAML", checkYAML("tasks: [{comand: [ls]}]"), "comand")
}

func TestFaultyLinksAndMarksAreFound(t *testing.T) {
	pages := readPages(t, "README.md")
	wantError(t, "a file", checkLink(pages[0], "docs/nowhere.md", pages), "there is no")
	wantError(t, "a heading", checkLink(pages[0], "#nowhere", pages), "no heading")
	for source, want := range map[string]string{
		"<!-- not run -->\n'''sh\ntrue\n'''":            "needs a colon",
		"<!-- not run: why -->\nText\n'''sh\ntrue\n'''": "not above a block",
	} {
		_, err := parsePage("page", fenced(source))
		wantError(t, source, err, want)
	}
}

// testFaultyPages is part of TestPagesRun, which has built the programs.
func testFaultyPages(t *testing.T, in installation) {
	outside, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	defer outside.Close()
	for source, want := range map[string]string{
		"'''sh\ntrue\nfalse | cat\n'''":                                                            "page:3: false | cat\nit exited with 1",
		"<!-- exits: 3 -->\n'''sh\ntrue\n'''":                                                      "exited with 0, not 3",
		"'''console\n$ printf 'a\\nb\\n'\nb\na\n'''":                                               "out of order: a",
		"'''sh\nruntime-agent --capacity cpu=many &\n'''":                                          "has not said",
		"'''sh\nscheduler --embedded\n'''":                                                         "needs --data-dir",
		"'''sh\ntouch " + quoted(filepath.Join(t.TempDir(), "x")) + "\n'''":                        "Read-only file system",
		fmt.Sprintf("'''sh\ntrue >/dev/tcp/127.0.0.1/%d\n'''", outside.Addr().(*net.TCPAddr).Port): "Connection refused",
	} {
		p, err := parsePage("page", fenced(source))
		expect.NoError(t, err)
		wantError(t, source, newShell(t, in).runPage(p), want)
	}
}
