package supervisor

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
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

func TestFloodKeepsItsBeginningItsEndAndTheOtherStream(t *testing.T) {
	f := open(t, t.TempDir())
	const flood, limit = 3_000_000, 100_000
	spec := script("a", "echo start; echo why >&2; head -c 3000000 /dev/zero; echo end")
	spec.OutputLimit = limit
	f.start(spec)
	f.ended("a")
	stdout, stderr, dropped := f.output("a")
	if !strings.HasPrefix(stdout, "start\n") || !strings.HasSuffix(stdout, "end\n") || stderr != "why\n" {
		t.Errorf("the first line, the last or stderr %q was dropped", stderr)
	}
	if kept := len(stdout); kept > limit || kept < limit*3/4 || int64(kept)+dropped != flood+10 {
		t.Errorf("kept %d and dropped %d of %d bytes", kept, dropped, flood+10)
	}
}

func TestFailedWritesShowAsDropped(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "late")
	log := newOutputLog(dir, 1000, nil)
	log.write(stdoutStream, []byte("gone"))
	must(t, os.Mkdir(dir, 0o700))
	log.write(stdoutStream, []byte("kept"))
	if log.close() == nil {
		t.Error("close should report the failure")
	}
	out, err := readOutput(dir, Offsets{}, Offsets{}, 100)
	if err != nil || out.Stdout.Dropped != 4 || string(out.Stdout.Data) != "kept" {
		t.Errorf("read = %+v, %v", out, err)
	}
	// Only the record can show a loss at the end.
	out, err = readOutput(dir, out.Next(), Offsets{Stdout: 10, Stderr: 3}, 100)
	if err != nil || out.Stdout.Dropped != 2 || out.Stderr.Dropped != 3 || !out.Done {
		t.Errorf("read at the end = %+v, %v", out, err)
	}
}

// origin names a byte by its stream and offset.
type origin struct {
	stream int
	offset int64
}

// origins lists the bytes of a read in the order of its runs.
func origins(out Output) (all []origin) {
	next := [2]int64{out.Stdout.Next - int64(len(out.Stdout.Data)), out.Stderr.Next - int64(len(out.Stderr.Data))}
	for i, n := range out.Runs {
		for range n {
			all = append(all, origin{i % 2, next[i%2]})
			next[i%2]++
		}
	}
	return all
}

func TestEveryByteIsReadInOrderOrCountedAsDropped(t *testing.T) {
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, _ := os.MkdirTemp(root, "")
		limit := rapid.Int64Range(16, 400).Draw(t, "limit")
		log := newOutputLog(dir, limit, nil)
		defer func() { _ = log.close() }()
		var written [2][]byte
		place, lastRead := map[origin]int{}, -1
		var at Offsets
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				stream := rapid.IntRange(0, 1).Draw(t, "stream")
				data := rapid.SliceOfN(rapid.Byte(), 1, 60).Draw(t, "data")
				log.write(stream, data)
				for _, b := range data {
					place[origin{stream, int64(len(written[stream]))}] = len(place)
					written[stream] = append(written[stream], b)
				}
			},
			"restart": func(t *rapid.T) {
				_ = log.close()
				log = newOutputLog(dir, limit, nil)
				if err := log.resume(); err != nil {
					t.Fatal(err)
				}
			},
			"read": func(t *rapid.T) {
				most := rapid.IntRange(1, 50).Draw(t, "max")
				out, err := readOutput(dir, at, Offsets{}, most)
				if err != nil {
					t.Fatal(err)
				}
				for i, c := range []Chunk{out.Stdout, out.Stderr} {
					if !bytes.Equal(c.Data, written[i][at.of(i)+c.Dropped:c.Next]) {
						t.Fatalf("%s from %d = %+v", streamNames[i], at.of(i), c)
					}
				}
				read := origins(out)
				behind := at.total() < int64(len(place))
				if len(read) != len(out.Stdout.Data)+len(out.Stderr.Data) || len(read) > most || behind != (out.Next() != at) {
					t.Fatalf("from %+v = %+v", at, out)
				}
				for _, o := range read {
					if place[o] <= lastRead {
						t.Fatalf("byte %d came after byte %d", place[o], lastRead)
					}
					lastRead = place[o]
				}
				at = out.Next()
			},
			"tail": func(t *rapid.T) {
				n := rapid.IntRange(1, 100).Draw(t, "tail")
				var want [2]int64
				for o, i := range place {
					if i < len(place)-n {
						want[o.stream]++
					}
				}
				if got, err := findTail(dir, int64(n)); err != nil || got != (Offsets{want[0], want[1]}) {
					t.Fatalf("the last %d bytes follow %+v, want %v: %v", n, got, want, err)
				}
			},
			"": func(t *rapid.T) {
				var size int64
				files, _ := filepath.Glob(filepath.Join(dir, "std*"))
				for _, file := range files {
					info, _ := os.Stat(file)
					size += info.Size()
				}
				if size > limit {
					t.Fatalf("%d bytes on disk", size)
				}
			},
		})
	})
}

func TestMarksStayWithinTheirLimitAndCostNoOutput(t *testing.T) {
	const limit, turns = 64 << 10, 3 * minOrder / markSize
	dir := t.TempDir()
	log := newOutputLog(dir, limit, nil)
	for i := range turns {
		log.write(i%2, []byte("x"))
	}
	must(t, log.close())
	if size := sizeOf(dir); size > turns+minOrder {
		t.Errorf("%d bytes on disk", size)
	}
	var read int
	var out Output
	for !out.Done {
		var err error
		out, err = readOutput(dir, out.Next(), Offsets{}, limit)
		must(t, err)
		if read += len(out.Stdout.Data) + len(out.Stderr.Data); len(out.Runs) > MaxRuns {
			t.Fatalf("a read has %d runs", len(out.Runs))
		}
	}
	if read != turns || slices.Max(out.Runs) != 1 {
		t.Errorf("read %d of %d bytes, ending in runs of up to %d", read, turns, slices.Max(out.Runs))
	}
}

func TestLostAttemptsOutputIsNotPassedOffAsWhole(t *testing.T) {
	f := open(t, t.TempDir())
	f.start(script("a", "echo so far; exec sleep 600"))
	f.started("a")
	first := f.read("a", Offsets{})
	must(t, syscall.Kill(f.SupervisorPID(), syscall.SIGKILL))
	f.ended("a")
	if out := f.read("a", first.Next()); !out.Done || !strings.Contains(out.Cut, "supervisor") {
		t.Errorf("read = %+v", out)
	}
}
