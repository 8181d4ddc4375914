package runner

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestFollowingALiveAttempt(t *testing.T) {
	f := open(t, t.TempDir())
	f.start(script("a", "echo one; "+untilReleased+"echo two >&2; rm released; "+untilReleased))
	first := f.read("a", Offsets{})
	if string(first.Stdout.Data) != "one\n" || first.Done {
		t.Fatalf("first read = %+v", first)
	}

	expired, cancel := context.WithCancel(t.Context())
	cancel()
	if out, err := f.Read(expired, "a", first.Next(), 100); err != nil || out.Next() != first.Next() || out.Done {
		t.Errorf("read with nothing new = %+v, %v", out, err)
	}

	f.release("a")
	second := f.read("a", first.Next())
	if string(second.Stderr.Data) != "two\n" || len(second.Stdout.Data) > 0 || second.Done {
		t.Fatalf("second read = %+v", second)
	}
	f.Stop("a")
	for out := second; !out.Done; {
		out = f.read("a", out.Next())
	}
}

func TestSilentAttemptHasNoOutputFiles(t *testing.T) {
	f := open(t, t.TempDir())
	f.start(script("a", "true"))
	f.ended("a")
	if files, _ := filepath.Glob(filepath.Join(f.dir.attempt("a"), "std*")); len(files) > 0 {
		t.Errorf("found %v", files)
	}
	if out := f.read("a", Offsets{}); !out.Done {
		t.Errorf("read = %+v", out)
	}
	if _, err := f.Read(t.Context(), "never", Offsets{}, 100); !errors.Is(err, ErrUnknownAttempt) {
		t.Errorf("reading an unknown key: %v", err)
	}
}

func TestFloodKeepsTheNewestOutputAndTheOtherStream(t *testing.T) {
	f := open(t, t.TempDir())
	const flood, limit = 3_000_000, 100_000
	spec := script("a", "echo why >&2; head -c 3000000 /dev/zero; echo end")
	spec.OutputLimit = limit
	f.start(spec)
	f.ended("a")
	stdout, stderr, dropped := f.output("a")
	if !strings.HasSuffix(stdout, "end\n") || stderr != "why\n" {
		t.Errorf("the last line or stderr %q was dropped", stderr)
	}
	if kept := len(stdout); kept > limit || kept < limit*3/4 || int64(kept)+dropped != flood+4 {
		t.Errorf("kept %d and dropped %d of %d bytes", kept, dropped, flood+4)
	}
}

func TestFailedWritesShowAsDropped(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "late")
	log := newOutputLog(dir, 1000, nil)
	log.write(0, []byte("gone"))
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	log.write(0, []byte("kept"))
	if log.close() == nil {
		t.Error("close should report the failure")
	}
	out, err := readOutput(dir, Offsets{}, 100)
	if err != nil || out.Stdout.Dropped != 4 || string(out.Stdout.Data) != "kept" {
		t.Errorf("read = %+v, %v", out, err)
	}
}

func TestEveryByteIsReadOrCountedAsDropped(t *testing.T) {
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, _ := os.MkdirTemp(root, "")
		limit := rapid.Int64Range(8, 400).Draw(t, "limit")
		log := newOutputLog(dir, limit, nil)
		defer log.close()
		var written [2][]byte
		var at Offsets
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				stream := rapid.IntRange(0, 1).Draw(t, "stream")
				data := rapid.SliceOfN(rapid.Byte(), 1, 60).Draw(t, "data")
				log.write(stream, data)
				written[stream] = append(written[stream], data...)
			},
			"read": func(t *rapid.T) {
				out, err := readOutput(dir, at, rapid.IntRange(1, 50).Draw(t, "max"))
				if err != nil {
					t.Fatal(err)
				}
				from := [2]int64{at.Stdout, at.Stderr}
				for i, c := range []Chunk{out.Stdout, out.Stderr} {
					behind := from[i] < int64(len(written[i]))
					if !bytes.Equal(c.Data, written[i][from[i]+c.Dropped:c.Next]) || behind != (len(c.Data) > 0) {
						t.Fatalf("%s from %d = %+v", streamNames[i], from[i], c)
					}
				}
				at = out.Next()
			},
			"": func(t *rapid.T) {
				entries, _ := os.ReadDir(dir)
				var size int64
				for _, entry := range entries {
					info, _ := entry.Info()
					size += info.Size()
				}
				if size > limit {
					t.Fatalf("%d bytes on disk", size)
				}
			},
		})
	})
}
