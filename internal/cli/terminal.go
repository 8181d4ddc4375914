package cli

import (
	"cmp"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/term"

	"github.com/billet-sched/billet/pkg/api"
)

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// describeTerminal describes the terminal on standard input.
func describeTerminal() *api.Terminal {
	columns, rows, _ := term.GetSize(syscall.Stdin)
	return &api.Terminal{Type: cmp.Or(os.Getenv("TERM"), "dumb"), Rows: rows, Columns: columns}
}

// localTerminal is the terminal on standard input, while it stands for a remote one.
type localTerminal struct {
	app *app
	// resized has the window's latest size, if that has not been taken.
	resized chan api.Terminal
	signals chan os.Signal

	mu sync.Mutex
	// saved is the mode to go back to, or nil unless the terminal is raw.
	saved    *term.State
	restored bool
}

// watchTerminal leaves the terminal's mode alone until makeRaw. The caller must call restore.
func (a *app) watchTerminal() *localTerminal {
	t := &localTerminal{app: a, resized: make(chan api.Terminal, 1), signals: make(chan os.Signal, 4)}
	signal.Notify(t.signals, syscall.SIGWINCH, syscall.SIGCONT, syscall.SIGQUIT)
	// The window may have changed since it was described.
	t.signals <- syscall.SIGWINCH
	go func() {
		for s := range t.signals {
			t.handle(s)
		}
	}()
	return t
}

func (t *localTerminal) handle(s os.Signal) {
	if s == syscall.SIGQUIT {
		t.restore()
		os.Exit(exitSignal + int(syscall.SIGQUIT))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if s == syscall.SIGCONT && t.saved != nil {
		// A shell sets its own mode when its job is stopped.
		_, _ = term.MakeRaw(syscall.Stdin)
	}
	select {
	case <-t.resized:
	default:
	}
	t.resized <- *describeTerminal()
}

// makeRaw has every key passed on, Ctrl-C and Ctrl-Z too. It does nothing after restore.
func (t *localTerminal) makeRaw() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.saved == nil && !t.restored {
		t.saved, _ = term.MakeRaw(syscall.Stdin)
		t.app.stderr.SetRaw(t.saved != nil)
	}
}

// restore puts the terminal's mode back. It may be called again.
func (t *localTerminal) restore() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.restored {
		return
	}
	t.restored = true
	signal.Stop(t.signals)
	close(t.signals)
	if t.saved != nil {
		_ = term.Restore(syscall.Stdin, t.saved)
		t.saved = nil
		t.app.stderr.SetRaw(false)
	}
}
