package bench

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const (
	randomName = "random"
	// plainWrites is how often the baseline is timed. writeSize is that of each of its system calls.
	plainWrites = 3
	writeSize   = 1 << 20
)

// timeLargeFile times a random file as an input, and as an output of another owner, for whom it is new too.
func (r *filesRun) timeLargeFile(result *FileTimes) error {
	r.progressf("timing a plain write of %d MiB", r.Size>>20)
	from := filepath.Join(r.dir, "large")
	to := filepath.Join(r.dir, "fetched")
	if err := errors.Join(os.Mkdir(from, 0o700), os.Mkdir(to, 0o700)); err != nil {
		return err
	}
	if err := r.writeRandom(filepath.Join(from, randomName)); err != nil {
		return err
	}
	var plain []time.Duration
	for range plainWrites {
		took, err := r.timePlainWrite()
		if err != nil {
			return err
		}
		plain = append(plain, took)
	}

	r.progressf("timing as much as an input")
	input, err := r.timeInput("input", from)
	if err != nil {
		return err
	}
	r.progressf("timing as much as an output")
	output, err := r.timeOutput("output", from, to)
	if err != nil {
		return err
	}
	result.Input = compareTimes([]time.Duration{input}, plain)
	result.Output = compareTimes([]time.Duration{output}, plain)
	return nil
}

func (r *filesRun) writeRandom(name string) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, rand.Reader, r.Size)
	return errors.Join(err, file.Close())
}

// timePlainWrite writes one random block over and over, so that only the writing is timed. The file
// stays, as Billet's do: on a virtual machine, page cache that was just freed can be several times as quick to fill.
func (r *filesRun) timePlainWrite() (time.Duration, error) {
	block := make([]byte, writeSize)
	_, _ = rand.Read(block) // It never fails.
	file, err := os.CreateTemp(r.dir, "plain")
	if err != nil {
		return 0, err
	}
	defer file.Close()
	syscall.Sync()
	began := time.Now()
	for left := r.Size; left > 0; left -= writeSize {
		_, err := file.Write(block[:min(left, writeSize)])
		if err := errors.Join(err, r.ctx.Err()); err != nil {
			return 0, err
		}
	}
	err = file.Sync()
	return time.Since(began), err
}
