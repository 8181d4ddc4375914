package output

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestFailedWritesShowAsDropped(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "late")
	log := NewLog(dir, 1000, nil)
	log.write(stdoutStream, []byte("gone"))
	must(t, os.Mkdir(dir, 0o700))
	log.write(stdoutStream, []byte("kept"))
	if log.Close() == nil {
		t.Error("close should report the failure")
	}
	out, err := Read(dir, Offsets{}, Offsets{}, 100)
	if err != nil || out.Stdout.Dropped != 4 || string(out.Stdout.Data) != "kept" {
		t.Errorf("read = %+v, %v", out, err)
	}
	// Only the record can show a loss at the end.
	out, err = Read(dir, out.Next(), Offsets{Stdout: 10, Stderr: 3}, 100)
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
func origins(out Page) (all []origin) {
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
		log := NewLog(dir, limit, nil)
		defer func() { _ = log.Close() }()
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
				_ = log.Close()
				log = NewLog(dir, limit, nil)
				if err := log.Resume(); err != nil {
					t.Fatal(err)
				}
			},
			"read": func(t *rapid.T) {
				most := rapid.IntRange(1, 50).Draw(t, "max")
				out, err := Read(dir, at, Offsets{}, most)
				if err != nil {
					t.Fatal(err)
				}
				for i, c := range []Chunk{out.Stdout, out.Stderr} {
					if !bytes.Equal(c.Data, written[i][at.of(i)+c.Dropped:c.Next]) {
						t.Fatalf("%s from %d = %+v", streamNames[i], at.of(i), c)
					}
				}
				read := origins(out)
				behind := at.Total() < int64(len(place))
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
	const limit, turns = 64 << 10, 3 * minMarkBytes / markSize
	dir := t.TempDir()
	log := NewLog(dir, limit, nil)
	for i := range turns {
		log.write(i%2, []byte("x"))
	}
	must(t, log.Close())
	if size := sizeOf(dir); size > turns+minMarkBytes {
		t.Errorf("%d bytes on disk", size)
	}
	var read int
	var out Page
	for !out.Done {
		var err error
		out, err = Read(dir, out.Next(), Offsets{}, limit)
		must(t, err)
		read += len(out.Stdout.Data) + len(out.Stderr.Data)
		if len(out.Runs) > MaxRuns {
			t.Fatalf("a read has %d runs", len(out.Runs))
		}
	}
	if read != turns || slices.Max(out.Runs) != 1 {
		t.Errorf("read %d of %d bytes, ending in runs of up to %d", read, turns, slices.Max(out.Runs))
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sizeOf(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				bytes += info.Size()
			}
		}
		return nil
	})
	return bytes
}

func FuzzSegmentName(f *testing.F) {
	for _, seed := range []string{"stdout.1310720", "stdout.-1", "../a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if start, ok := parseSegmentName(name, 0); ok && (start < 0 || segmentPath("", 0, start) != name) {
			t.Errorf("read offset %d", start)
		}
	})
}
