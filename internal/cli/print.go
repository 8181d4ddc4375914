package cli

import (
	"context"
	"sync"

	"github.com/billet-sched/billet/internal/cli/output"
)

// printList writes a command's result as JSON, or as text by print.
func printList[T any](a *app, items []T, print func(*output.Stream, []T)) error {
	if a.json() {
		return a.stdout.JSON(items)
	}
	print(a.stdout, items)
	return nil
}

// notef writes a message that is not part of the command's result to standard error.
func (a *app) notef(format string, args ...any) { a.stderr.Notef(format, args...) }

func (a *app) json() bool { return a.format == "json" }

// progressStream returns the stream for messages about progress. With JSON output that is standard error.
func (a *app) progressStream() *output.Stream {
	if a.json() {
		return a.stderr
	}
	return a.stdout
}

// showProgress shows the progress of a long wait on standard error, until stop is called.
func (a *app) showProgress(ctx context.Context, progress output.ProgressFunc) (stop func()) {
	return inBackground(ctx, func(ctx context.Context) { a.stderr.ShowProgress(ctx, progress) })
}

// inBackground runs do until stop is called, which waits for it and may be called again.
func inBackground(ctx context.Context, do func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { do(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}
