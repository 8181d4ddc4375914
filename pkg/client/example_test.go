package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus/embedded"
	"github.com/billet-sched/billet/pkg/client"
)

// Run a task, read its output, and then read what happened to it.
func Example() {
	server, stop := startPool() // in place of "billet dev"
	defer stop()

	ctx := context.Background()
	c, err := client.Connect(ctx, client.Config{Server: server})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	// Taken before submitting, this position misses none of the task's events.
	events := c.Events(ctx, client.Now)
	receipt, err := c.Submit(ctx, api.Document{Tasks: []api.Task{{
		Command:   []string{"echo", "hello"},
		Resources: api.Resources{api.CPU: api.Core / 2},
	}}})
	if err != nil {
		log.Panic(err)
	}
	id := receipt.IDs[0]
	if _, err := c.Output(ctx, id, os.Stdout, os.Stderr, client.OutputOptions{Follow: true}); err != nil {
		log.Panic(err)
	}
	for event, err := range events {
		if err != nil {
			log.Panic(err)
		}
		if event.Task == id && event.Host != "" {
			fmt.Println(event.Kind, "on", event.Host)
		}
		if event.Task == id && api.TaskState(event.Kind).Final() {
			break
		}
	}
	// Output:
	// hello
	// assigned on h1
	// started on h1
	// succeeded on h1
}

// Send a file with a task, and fetch the file that the task makes.
func ExampleClient_Fetch() {
	server, stop := startPool() // in place of "billet dev"
	defer stop()
	dir, err := os.MkdirTemp("", "project-")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	if err := os.WriteFile(filepath.Join(dir, "fruit.txt"), []byte("pear\napple\n"), 0o644); err != nil {
		log.Panic(err)
	}

	ctx := context.Background()
	c, err := client.Connect(ctx, client.Config{Server: server, InputDir: dir})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()
	_, err = c.Submit(ctx, api.Document{Tasks: []api.Task{{
		ID:      "sort",
		Command: []string{"sort", "-o", "sorted.txt", "fruit.txt"},
		Inputs:  []api.Input{{Path: "fruit.txt"}},
		Outputs: []string{"sorted.txt"},
	}}})
	if err != nil {
		log.Panic(err)
	}
	if _, err := c.Wait(ctx, "sort"); err != nil {
		log.Panic(err)
	}
	if _, err := c.Fetch(ctx, "sort", dir, client.FetchOptions{}); err != nil {
		log.Panic(err)
	}
	sorted, err := os.ReadFile(filepath.Join(dir, "sorted.txt"))
	if err != nil {
		log.Panic(err)
	}
	fmt.Print(string(sorted))
	// Output:
	// apple
	// pear
}

func startPool() (url string, stop func()) {
	dir, err := os.MkdirTemp("", "billet-example-")
	if err != nil {
		log.Panic(err)
	}
	server, err := embedded.Start(embedded.Config{Listen: "127.0.0.1:0", DataDir: filepath.Join(dir, "nats")})
	if err != nil {
		log.Panic(err)
	}
	stopWorker := serveWorker(server.URL(), scheduler.Config{})
	stopAgent := serveAgent(server.URL(), agent.Config{DataDir: filepath.Join(dir, "agent")})
	return server.URL(), func() {
		err := errors.Join(stopAgent(), stopWorker())
		server.Stop()
		if err := errors.Join(err, os.RemoveAll(dir)); err != nil {
			log.Panic(err)
		}
	}
}
