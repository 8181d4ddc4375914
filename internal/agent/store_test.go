package agent_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/files/filestest"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/pkg/api"
)

// unlimited is an allowance that no test uses up.
const unlimited = 1 << 30

// store is the test's side as the file store. The rig's mu guards its fields.
type store struct {
	filestest.Store
	r *rig
	// allowance is how many more chunks it gives or takes. Beyond that it refuses with refusal, and counts that.
	allowance, refused int
	refusal            protocol.FailureCode
	// gets and puts count the transfers of each chunk.
	gets, puts map[protocol.Digest]int
	// damage spoils the chunks that it gives.
	damage  bool
	outputs []protocol.TaskOutputs
}

func (r *rig) serveFiles() *store {
	s := &store{r: r, allowance: unlimited, refusal: protocol.Behind, gets: map[protocol.Digest]int{}, puts: map[protocol.Digest]int{}}
	_, err := r.worker.Subscribe(pool.Chunk(hostID, "*"), func(msg *nats.Msg) {
		var reply any
		var err error
		r.update(func() { reply, err = s.answer(msg.Subject[strings.LastIndex(msg.Subject, ".")+1:], msg.Data) })
		if failure, ok := errors.AsType[*protocol.Failure](err); ok {
			reply = protocol.FailureReply{Failure: failure}
		}
		_ = msg.Respond(codec.MustMarshal(reply))
	})
	r.must(err)
	r.must(r.worker.Flush())
	return s
}

func (s *store) answer(op string, data []byte) (any, error) {
	ctx := context.Background()
	var request struct {
		Chunks   []protocol.Digest `json:"chunks"`
		Chunk    protocol.Digest   `json:"chunk"`
		Data     []byte            `json:"data"`
		Manifest protocol.Digest   `json:"manifest"`
		Page     string            `json:"page"`
	}
	if err := codec.Unmarshal(data, &request); err != nil {
		s.r.t.Error(err)
	}
	if request.Chunk != "" {
		if s.allowance == 0 {
			s.refused++
			return nil, &protocol.Failure{Code: s.refusal, Message: "the store says " + string(s.refusal)}
		}
		s.allowance--
	}
	switch op {
	case string(protocol.OpFilesGet):
		s.gets[request.Chunk]++
		chunk, err := s.Get(ctx, request.Chunk)
		if s.damage {
			chunk = files.Compress([]byte("something else"))
		}
		return protocol.GetReply{Data: chunk}, err
	case string(protocol.OpFilesMissing):
		return s.Missing(ctx, request.Chunks)
	case string(protocol.OpFilesPut):
		s.puts[request.Chunk]++
		return protocol.EmptyReply{}, s.Put(ctx, request.Chunk, request.Data)
	case string(protocol.OpFilesCommit):
		return protocol.EmptyReply{}, s.Commit(ctx, request.Manifest)
	}
	from, _ := strconv.Atoi(request.Page)
	if to := from + 500; to < len(s.outputs) {
		return protocol.OutputsReply{Outputs: s.outputs[from:to], Page: strconv.Itoa(to)}, nil
	}
	return protocol.OutputsReply{Outputs: s.outputs[from:]}, nil
}

func (s *store) allow(chunks int) {
	s.r.update(func() {
		s.allowance = chunks
		s.refused = 0
	})
}

func (s *store) awaitRefusal() {
	s.r.t.Helper()
	s.r.await("a request that the store refuses", func() bool { return s.refused > 0 })
}

// takeGets returns how many chunks have been fetched since the last call, and how many of those were repeats.
func (s *store) takeGets() (all, repeats int) {
	s.r.update(func() {
		for _, n := range s.gets {
			all += n
			repeats += n - 1
		}
		clear(s.gets)
	})
	return all, repeats
}

// source is a directory of inputs.
type source struct {
	store *store
	dir   string
}

func (s *store) source(script string) source {
	return source{s, s.r.t.TempDir()}.edit(script)
}

func (s source) edit(script string) source {
	s.store.r.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = s.dir
	if out, err := cmd.CombinedOutput(); err != nil {
		s.store.r.t.Fatalf("%s: %v: %s", script, err, out)
	}
	return s
}

// large adds enough to be worth an overlay, in about ten chunks.
func (s source) large() source {
	data := make([]byte, 5<<20)
	_, _ = rand.Read(data)
	s.store.r.must(os.WriteFile(filepath.Join(s.dir, "large"), data, 0o644))
	return s
}

// input stores the directory as it is now.
func (s source) input() api.Input {
	r := s.store.r
	scanned, err := files.ScanDirectory(r.t.Context(), s.dir)
	r.must(err)
	r.must(scanned.Send(r.t.Context(), &s.store.Store, nil))
	return api.Input{Manifest: string(scanned.Manifest), Digest: string(scanned.Digest())}
}

func withInputs(a protocol.Attempt, inputs ...api.Input) protocol.Attempt {
	a.Inputs = inputs
	return a
}

func withOutputs(a protocol.Attempt, outputs ...string) protocol.Attempt {
	a.Outputs = outputs
	return a
}

// wantOutputs compares the files and links of a report's outputs with their contents, by path.
func (s *store) wantOutputs(report protocol.Report, want map[string]string) {
	r := s.r
	r.t.Helper()
	tree, err := files.Load(r.t.Context(), report.Outputs, s.Get)
	r.must(err)
	root, err := os.OpenRoot(r.t.TempDir())
	r.must(err)
	defer root.Close()
	r.must(tree.Extract(r.t.Context(), root, s.Get, files.ExtractOptions{Into: files.Empty}))
	got := map[string]string{}
	for _, e := range tree.Entries {
		switch {
		case e.Mode.IsRegular():
			data, err := root.ReadFile(e.Path)
			r.must(err)
			got[e.Path] = string(data)
		case e.Mode == fs.ModeSymlink:
			got[e.Path] = "-> " + e.Target
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		r.t.Errorf("the outputs of %s (-want +got):\n%s", report.Key, diff)
	}
}

// run starts an attempt that must succeed, and returns what it prints.
func (r *rig) run(a protocol.Attempt) string {
	r.t.Helper()
	r.start(a)
	r.wantEnd(a.Key, protocol.Exited, 0)
	stdout, stderr := r.follow(a.Key)
	return stdout + stderr
}

func (r *rig) wantReason(reason string, words ...string) {
	r.t.Helper()
	for _, word := range words {
		if !strings.Contains(reason, word) {
			r.t.Errorf("the reason %q lacks %q", reason, word)
		}
	}
}
