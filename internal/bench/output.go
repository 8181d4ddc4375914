package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// replySize is that of the messages with which NATS itself is timed.
	replySize = 512 << 10
	// blockSize is that of the random file which the task prints over and over. It is
	// prime, so that the checksum shows pieces that have changed places.
	blockSize = 16_777_259
)

// Output is the result of copying a task's output through `billet run`. Rates are in bytes a second.
type Output struct {
	Bytes   int64   `json:"bytes"`
	Seconds float64 `json:"seconds"`
	Rate    float64 `json:"rate"`
	// NATSRate is that of requests for 512 KiB each, one after another, through the same server.
	NATSRate float64 `json:"nats_rate"`
	Ratio    float64 `json:"ratio"`
	// Client is `billet run`. Its peak is zero where there is no /proc.
	Client Usage `json:"client"`
	// Cost has the agent under Load.
	Cost
}

// CopyOutput has the program billet run a task that prints size bytes, on a real agent. It
// returns an error unless exactly those bytes arrive.
func CopyOutput(ctx context.Context, billet string, size int64, opts Options) (Output, error) {
	result := Output{Bytes: size}
	if opts.Remote() {
		return result, errors.New("this benchmark starts its own server: to measure another, time billet run against it")
	}
	r, err := newHostHarness(ctx, opts, 1)
	if err != nil {
		return result, err
	}
	defer r.close()
	command, sum, err := outputCommand(r.dir, size)
	if err != nil {
		return result, err
	}

	r.progressf("timing NATS's requests and replies")
	result.NATSRate, err = r.replyRate(size)
	if err != nil {
		return result, r.rootCause(err)
	}
	r.progressf("copying the output")
	cost := r.measure()
	began := time.Now()
	run := r.billetRun(billet, command...)
	result.Client.PeakRSS, err = r.checkOutput(run, size, sum)
	if err != nil {
		return result, r.rootCause(err)
	}
	result.Client.CPUSeconds = (run.ProcessState.UserTime() + run.ProcessState.SystemTime()).Seconds()
	result.Seconds = time.Since(began).Seconds()
	result.Cost = cost()
	result.Rate = float64(size) / result.Seconds
	result.Ratio = result.Rate / result.NATSRate
	return result, context.Cause(r.ctx)
}

// outputCommand returns a command that prints size bytes from files in dir, and their checksum.
func outputCommand(dir string, size int64) (command []string, sum uint32, err error) {
	block := make([]byte, min(size, blockSize))
	_, _ = rand.Read(block) // It never fails.
	dir, err = filepath.Abs(dir)
	if err != nil {
		return nil, 0, err
	}
	command = []string{"cat"}
	for left := size; left > 0; left -= blockSize {
		part := block[:min(left, blockSize)]
		path := filepath.Join(dir, fmt.Sprint("random-", len(part)))
		if path != command[len(command)-1] {
			if err := os.WriteFile(path, part, 0o600); err != nil {
				return nil, 0, err
			}
		}
		command = append(command, path)
		sum = crc32.Update(sum, crc32.IEEETable, part)
	}
	return command, sum, nil
}

// checkOutput runs a command to its end, and returns its peak memory.
func (r *harness) checkOutput(cmd *exec.Cmd, size int64, want uint32) (peak int64, err error) {
	var message strings.Builder
	cmd.Stderr = &message
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	sum := crc32.NewIEEE()
	var copied int64
	for err == nil {
		var n int64
		// The kernel tells the peak only while the process lives.
		n, err = io.CopyN(sum, stdout, min(blockSize, size/8+1))
		copied += n
		peak = max(peak, statusSize(strconv.Itoa(cmd.Process.Pid), "VmHWM:"))
		r.throttledProgressf("%d of %d MiB have arrived", copied>>20, size>>20)
	}
	if err := cmd.Wait(); err != nil {
		return 0, fmt.Errorf("billet run: %w: %s", err, &message)
	}
	if copied != size || sum.Sum32() != want {
		return 0, fmt.Errorf("the result is wrong: %d of %d bytes arrived, with checksum %08x in place of %08x",
			copied, size, sum.Sum32(), want)
	}
	return peak, nil
}

// replyRate is how many bytes a second one connection gets from another, by asking for replySize at a time.
func (r *harness) replyRate(size int64) (float64, error) {
	responder, err := r.connect(bus.AsClient("responder"))
	if err != nil {
		return 0, err
	}
	requester, err := r.connect(bus.AsClient("requester"))
	if err != nil {
		return 0, err
	}
	subject := responder.NewInbox()
	reply := make([]byte, replySize)
	if _, err := responder.Subscribe(subject, func(request *nats.Msg) { r.failIf(request.Respond(reply)) }); err != nil {
		return 0, err
	}
	if err := responder.Flush(); err != nil {
		return 0, err
	}
	var got int64
	began := time.Now()
	for got < size && r.ctx.Err() == nil {
		msg, err := requester.Request(subject, nil, idleTimeout)
		if err != nil {
			return 0, fmt.Errorf("time NATS: %w", err)
		}
		got += int64(len(msg.Data))
	}
	return float64(got) / time.Since(began).Seconds(), context.Cause(r.ctx)
}
