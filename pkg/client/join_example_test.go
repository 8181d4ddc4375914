package client_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// ticker does its work in whichever replica leads.
type ticker struct{ ticked chan struct{} }

func (t ticker) Add(ctx context.Context, r client.Replica) error {
	fmt.Printf("open %s/%d\n", r.Service, r.Partition)
	return t.ChangeRole(ctx, r)
}

func (t ticker) ChangeRole(_ context.Context, r client.Replica) error {
	fmt.Println("now", r.Role)
	// Longer work would run under r.Lease.Context(), and the next call would wait for its end.
	if r.Lease.Held() {
		fmt.Println("tick")
		t.ticked <- struct{}{}
	}
	return nil
}

func (t ticker) Drop(_ context.Context, r client.Replica) error {
	fmt.Printf("close %s/%d\n", r.Service, r.Partition)
	return nil
}

// Hold a service's replica in this program, lead it, and leave.
func ExampleJoin() {
	server, stop := startPool() // in place of "billet dev"
	defer stop()

	ctx, leave := context.WithCancel(context.Background())
	defer leave()
	c, err := client.Connect(ctx, client.Config{Server: server})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()
	// A service without a command goes to the programs that serve it.
	clock := api.Service{Name: "clock", Roles: []api.Role{{Name: "leader", Count: 1}}}
	if _, err := c.Submit(ctx, api.Document{Services: []api.Service{clock}}); err != nil {
		log.Panic(err)
	}

	handler := ticker{make(chan struct{})}
	go func() {
		<-handler.ticked
		leave()
	}()
	err = client.Join(ctx, client.JoinConfig{
		Server: server,
		Host:   api.Host{ID: "clock-1", Serves: []string{"clock"}},
		Logger: slog.New(slog.DiscardHandler),
	}, handler)
	if err != nil {
		log.Panic(err)
	}
	// Output:
	// open clock/0
	// now leader
	// tick
	// now standby
	// close clock/0
}
