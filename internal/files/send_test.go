package files_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/files/filestest"
	"github.com/billet-sched/billet/internal/protocol"
)

// eventfulStore lets a test act between a scan and the upload.
type eventfulStore struct {
	filestest.Store
	onMissing func(*protocol.MissingReply)
	onCommit  func() error
}

func (s *eventfulStore) Missing(ctx context.Context, chunks []protocol.Digest) (protocol.MissingReply, error) {
	reply, err := s.Store.Missing(ctx, chunks)
	if s.onMissing != nil {
		s.onMissing(&reply)
	}
	return reply, err
}

func (s *eventfulStore) Commit(ctx context.Context, manifest protocol.Digest) error {
	if s.onCommit != nil {
		if err := s.onCommit(); err != nil {
			return err
		}
	}
	return s.Store.Commit(ctx, manifest)
}

func TestAnEditSendsLittle(t *testing.T) {
	big := noise(0, 12<<20)
	l := layout{"big": big}
	for i := range 600 {
		l[fmt.Sprintf("d%d/f%d", i%7, i)] = fmt.Sprint(i) + noise(byte(i), 10<<10)
	}
	dir := l.write(t)
	store := new(filestest.Store)
	send := func() (source *files.Source, newChunks int) {
		before := store.Len()
		source = scan(t, dir)
		check(t, source.Send(t.Context(), store, nil))
		return source, store.Len() - before
	}
	first, _ := send()
	if _, n := send(); n != 0 {
		t.Errorf("the same files again took %d chunks", n)
	}

	check(t, os.Chtimes(dir+"/d3/f3", time.Time{}, time.Unix(1, 0)))
	touched, n := send()
	if n != 2 || touched.Digest() != first.Digest() {
		t.Errorf("a new time took %d chunks, want a page and the manifest, and the digest went from %s to %s", n, first.Digest(), touched.Digest())
	}
	// Each edit may change two chunks of content, two pages of entries, one of chunks, and the manifest.
	for _, edit := range []layout{{"d3/f3": "shorter"}, {"d0/added": "new"}, {"big": big[:1<<20] + "inserted" + big[1<<20:]}} {
		edit.writeTo(t, dir)
		edited, n := send()
		if n > 6 || edited.Digest() == first.Digest() {
			t.Errorf("an edit took %d of %d chunks, and gave the digest %s after %s", n, len(edited.Chunks), edited.Digest(), first.Digest())
		}
		if edited.ContentDigest(edited.Find("d6/f6")) != first.ContentDigest(first.Find("d6/f6")) {
			t.Error("an edit changed the digest of a distant file")
		}
	}
}

func TestAFileThatChangesAfterTheScanIsScannedAgain(t *testing.T) {
	for name, change := range map[string]func(file string) error{
		"same size": func(file string) error { return os.WriteFile(file, []byte("new"), 0o644) },
		"shorter":   func(file string) error { return os.WriteFile(file, []byte("n"), 0o644) },
		"removed":   os.Remove,
		"directory": func(file string) error { return errors.Join(os.Remove(file), os.Mkdir(file, 0o755)) },
	} {
		t.Run(name, func(t *testing.T) {
			from := layout{"a": "same", "b": "old"}.write(t)
			source := scan(t, from)
			check(t, change(from+"/b"))
			wantLayout(t, copied(t, source), read(t, from))
		})
	}
}

func TestAFileThatKeepsChangingIsRefusedByPath(t *testing.T) {
	dir := layout{"a": "same", "b": "old"}.write(t)
	edits := 0
	store := &eventfulStore{onMissing: func(*protocol.MissingReply) {
		edits++
		layout{"b": strings.Repeat(fmt.Sprint(edits), 3+edits)}.writeTo(t, dir)
	}}
	wantError(t, scan(t, dir).Send(t.Context(), store, nil), dir+"/b: it keeps changing")
}

func TestALogThatGrowsIsSentAsFarAsItWasScanned(t *testing.T) {
	dir := layout{"log": "one\n"}.write(t)
	source := scan(t, dir)
	layout{"log": "one\ntwo\n"}.writeTo(t, dir)
	wantLayout(t, copied(t, source), layout{"log": "one\n"})
}

func TestSendingStartsAgainIfTheStoreHasLostChunks(t *testing.T) {
	store := new(eventfulStore)
	store.onCommit = func() error {
		*store = eventfulStore{}
		return &protocol.Failure{Code: protocol.NotFound}
	}
	source := scan(t, layout{"a": "x"}.write(t))
	check(t, source.Send(t.Context(), store, nil))
	check(t, store.Commit(t.Context(), source.Manifest))
}

func TestWhatCannotFitIsRefusedBeforeAnythingIsStored(t *testing.T) {
	store := &eventfulStore{onMissing: func(reply *protocol.MissingReply) { reply.Room = 1 << 20 }}
	err := scan(t, layout{"a": noise(0, 2<<20)}.write(t)).Send(t.Context(), store, nil)
	if failure, ok := errors.AsType[*protocol.Failure](err); !ok || failure.Code != protocol.NoRoom || store.Len() > 0 {
		t.Errorf("got %v with %d chunks stored", err, store.Len())
	}

	var done, total int64
	compressible := layout{"a": strings.Repeat(noise(0, 1000), 4000)}
	check(t, scan(t, compressible.write(t)).Send(t.Context(), store, func(d, all int64) { done, total = d, all }))
	if done != total || done < 1<<20 {
		t.Errorf("the progress ended at %d of %d", done, total)
	}
}

func TestATreeOverTheLimitIsRefusedWithoutReadingIt(t *testing.T) {
	dir := layout{"sparse": ""}.write(t)
	check(t, os.Truncate(dir+"/sparse", files.MaxBytes+1))
	_, err := files.ScanDirectory(t.Context(), dir)
	wantError(t, err, `with "sparse", the files hold more than 100 GiB`)
}
