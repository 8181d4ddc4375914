// Command shardkv is a small sharded key-value store that Billet keeps running.
// It is the replica, the replica's two hooks, and the client.
package main

import (
	"errors"
	"fmt"
	"os"
)

const usage = `usage: shardkv put KEY VALUE | get KEY     as a client
       shardkv serve | ready | role        as service.yaml has Billet run it`

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 3 && args[0] == "put":
		_, err := call(request{Key: args[1], Value: &args[2]})
		return err
	case len(args) == 2 && args[0] == "get":
		value, err := call(request{Key: args[1]})
		if err == nil {
			fmt.Println(value)
		}
		return err
	case len(args) == 1 && args[0] == "serve":
		return serve()
	case len(args) == 1 && (args[0] == "ready" || args[0] == "role"):
		return hook(args[0])
	}
	return errors.New(usage)
}
