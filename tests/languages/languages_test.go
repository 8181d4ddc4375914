package languages

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
)

// session is one language's use of a pool, which the other uses at the same time.
type session struct {
	language
	*pool
	secured bool
	// name keeps its tasks' ids apart from the other's.
	name string
}

func TestExamples(t *testing.T) {
	for kind, secured := range map[string]bool{"open": false, "secured": true} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			p := startPool(t, secured)
			for name, l := range languages {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					s := session{l, p, secured, name}
					t.Run("a task is followed to its end", s.success)
					t.Run("a failure is counted", s.failure)
					t.Run("a rejection is noticed", s.rejection)
					t.Run("a bad file is named", s.badFile)
					t.Run("both streams are replayed", s.replay)
				})
			}
		})
	}
}

func (s session) submit(t *testing.T, document string) *example {
	t.Helper()
	file := filepath.Join(t.TempDir(), "my work.json")
	expect.NoError(t, os.WriteFile(file, []byte(document), 0o600))
	return s.start(t, s.env, "submit", file)
}

func (s session) success(t *testing.T) {
	// Nothing orders one stream against the other, so the task lasts until its activity is shown.
	gate := filepath.Join(t.TempDir(), "gate")
	command := []string{"sh", "-c", `until [ -e "$0" ]; do sleep 0.02; done`, gate, `{{Count}} $HOME "é" \n`}
	words, err := json.Marshal(command)
	expect.NoError(t, err)
	id := s.name + "-hello"
	x := s.submit(t, fmt.Sprintf("\ufeff{\"tasks\": [\r\n {\"id\": %q, \"command\": %s}\r\n]}\r\n", id, words))
	x.shows(`^activity ACCEPTED`)
	x.shows(`^event started`)
	expect.NoError(t, os.WriteFile(gate, nil, 0o600))
	x.ends(0, `^$`)

	events := slices.DeleteFunc(slices.Clone(x.lines), func(line string) bool { return !strings.HasPrefix(line, "event ") })
	want := []string{"event assigned " + id + " on h1", "event started " + id + " on h1", "event succeeded " + id + " on h1"}
	if diff := cmp.Diff(want, events); diff != "" {
		t.Errorf("the events (-want +got):\n%s", diff)
	}
	status, err := s.client.Status(t.Context(), id)
	expect.NoError(t, err)
	context := x.shows(`^submitted \d+ as context (.+)`)[1]
	if status.Context != context || status.Owner != clientName || !slices.Equal(status.Command, command) {
		t.Errorf("the pool has %+v, want %q from %s in %s", status, command, clientName, context)
	}
}

func (s session) failure(t *testing.T) {
	x := s.submit(t, fmt.Sprintf(`{"tasks": [
		{"id": "%[1]s-parts", "count": 3, "command": ["sh", "-c", "exit $((BILLET_INDEX / 2))"]},
		{"id": "%[1]s-sum", "count": "2", "after": ["%[1]s-parts"], "command": ["true"]}]}`, s.name))
	x.shows(`^event failed \w+-parts\.2 on h1`)
	x.shows(`^event cancelled \w+-sum\.1: .`)
	x.ends(1, `^3 of 5 tasks did not succeed\n$`)
}

func (s session) rejection(t *testing.T) {
	// Each must pass over the other's rejection.
	fields := []string{"colour", "flavour"}
	var examples []*example
	for _, field := range fields {
		examples = append(examples, s.submit(t, fmt.Sprintf(`{"tasks": [{"command": ["true"], %q: 1}]}`, field)))
	}
	for i, x := range examples {
		x.ends(1, `^rejected: .*`+fields[i])
	}
}

func (s session) badFile(t *testing.T) {
	s.submit(t, "tasks:\n  - command: [yaml]\n").ends(1, `my work.json is not a JSON document`)
	s.submit(t, `{"tasks": []}`).ends(1, `my work.json has no tasks`)
	s.submit(t, `[{"tasks": [{"command": ["true"]}]}]`).ends(1, `^\S.*my work.json has no tasks\n$`)
	s.start(t, s.env, "submit", "absent.json").ends(1, `^(cannot read|ENOENT).*absent.json'?\n$`)
}

func (s session) replay(t *testing.T) {
	id := s.name + "-earlier"
	_, err := s.client.Submit(t.Context(), api.Document{Tasks: []api.Task{{ID: id, Command: []string{"true"}}}})
	expect.NoError(t, err)
	_, err = s.client.Wait(t.Context(), id)
	expect.NoError(t, err)

	s.start(t, s.workerEnv, "follow", "activity").shows(`"task":"` + id + `".*"state":"ACCEPTED"`)
	for first, args := range map[int][]string{1: {"events"}, 3: {"events", "3"}} {
		x := s.start(t, s.workerEnv, "follow", args...)
		x.shows(`"kind":"succeeded","task":"` + id + `"`)
		for i, line := range x.lines {
			if !json.Valid([]byte(line)) || !strings.HasPrefix(line, `{"seq":`+strconv.Itoa(first+i)+",") {
				t.Fatalf("line %d from sequence %d is %s", i+1, first, line)
			}
		}
	}
	if s.secured {
		s.start(t, append(slices.Clone(s.env), "NATS_TIMEOUT=500ms"), "follow", "events").ends(1, `(?i)permissions violation`)
	}
}
