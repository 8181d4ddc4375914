package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
)

// hookSocket is in the working directory, which a replica shares with its hooks.
const hookSocket = "hooks.sock"

// assignment is a role, as Billet gives it to a replica that starts and to a hook.
type assignment struct {
	Role  string
	Epoch uint64
}

func assigned() (assignment, error) {
	epoch, err := strconv.ParseUint(os.Getenv("BILLET_EPOCH"), 10, 64)
	if err != nil {
		return assignment{}, fmt.Errorf("BILLET_EPOCH: %w", err)
	}
	return assignment{os.Getenv("BILLET_ROLE"), epoch}, nil
}

// hook asks the replica whether it is "ready", or tells it its new "role". It
// fails unless the replica says yes.
func hook(name string) (err error) {
	var a assignment // Without a role, it is only a question.
	if name == "role" {
		a, err = assigned()
		if err != nil {
			return err
		}
	}
	conn, err := net.Dial("unix", hookSocket)
	if err != nil {
		return err
	}
	defer conn.Close()
	var refusal string
	err = errors.Join(json.NewEncoder(conn).Encode(a), json.NewDecoder(conn).Decode(&refusal))
	if refusal != "" {
		return errors.New(refusal)
	}
	return err
}

func (r *replica) listenForHooks() error {
	_ = os.Remove(hookSocket) // An earlier run may have left it.
	listener, err := net.Listen("unix", hookSocket)
	if err != nil {
		return err
	}
	go func() {
		for {
			conn, err := listener.Accept()
			r.check(err)
			if err != nil {
				return
			}
			go r.answerHook(conn)
		}
	}()
	return nil
}

func (r *replica) answerHook(conn net.Conn) {
	defer conn.Close()
	var a assignment
	err := json.NewDecoder(conn).Decode(&a)
	switch {
	case err != nil:
	case a.Role != "":
		err = r.take(a)
	case !r.isCurrent():
		err = errors.New("catching up")
	}
	refusal := ""
	if err != nil {
		refusal = err.Error()
	}
	_ = json.NewEncoder(conn).Encode(refusal) // A hook that has gone has failed already.
}
