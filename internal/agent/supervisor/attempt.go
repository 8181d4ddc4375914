package supervisor

import (
	"cmp"
	"os"
	"sync"
	"sync/atomic"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/stdio"
	"github.com/billet-sched/billet/internal/agent/output"
	"github.com/billet-sched/billet/internal/agent/tempdir"
)

// attempt is an entry of the server's table.
type attempt struct {
	// status is guarded by the server's mu.
	status Status
	// output is nil if it is thrown away, or another supervisor ran the attempt.
	output *output.Log
	// log names the shared log of a replica's process.
	log string
	// input is nil unless a caller, of this name, gives it its standard input.
	input  *stdio.Input
	caller string
	// record is its open file, or nil. It belongs to the goroutine that executes the attempt.
	record *os.File
	// temp is its temporary directory, once it has one.
	temp atomic.Pointer[tempdir.Dir]

	mu sync.Mutex
	// instance is nil until the attempt is about to start.
	instance driver.Instance
	// signalled means that it has been told to stop or has been killed.
	signalled bool
	// killedFor is the reason of the first kill.
	killedFor string
}

// bind passes later signals on to an instance. It reports false if one has come already.
func (a *attempt) bind(instance driver.Instance) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.signalled {
		a.instance = instance
	}
	return !a.signalled
}

func (a *attempt) stop() { a.signal(driver.Stop, "") }

func (a *attempt) kill(reason string) { a.signal(driver.Kill, reason) }

func (a *attempt) signal(s driver.Signal, killReason string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.signalled = true
	a.killedFor = cmp.Or(a.killedFor, killReason)
	if a.instance != nil {
		a.instance.Signal(s)
	}
}

func (a *attempt) killReason() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.killedFor
}
