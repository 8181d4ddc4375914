package setup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/pkg/bus"
)

// pushTimeout is how long a server has to confirm one account.
const pushTimeout = 3 * time.Second

// Accounts returns the latest version of every account.
func (s *Setup) Accounts() ([]string, error) {
	accounts, err := readAccounts(s.path(accountsFile))
	return slices.Collect(maps.Values(accounts)), err
}

// Push gives accounts to the running servers, and returns how many of them have
// confirmed all. A server that is away gets them from the others when it is back.
// An empty server means the set-up's own.
func (s *Setup) Push(ctx context.Context, server string, accounts []string) (confirmed int, err error) {
	login, err := bus.Access{Server: cmp.Or(server, strings.Join(s.urls(), ",")), Creds: s.path(systemCreds), Alone: true}.Resolve()
	if err != nil {
		return 0, err
	}
	nc, err := login.Connect(bus.AsClient("system"))
	if err != nil {
		return 0, err
	}
	defer nc.Close()
	confirmed = len(s.members)
	for _, account := range accounts {
		// A server that has missed one is not waited for again.
		confirmed, err = push(ctx, nc, account, confirmed)
		if err != nil {
			return 0, err
		}
	}
	return confirmed, nil
}

func push(ctx context.Context, nc *nats.Conn, account string, servers int) (confirmed int, err error) {
	replies, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return 0, err
	}
	defer replies.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	if err := nc.PublishRequest("$SYS.REQ.CLAIMS.UPDATE", replies.Subject, []byte(account)); err != nil {
		return 0, err
	}
	waiting, cancel := context.WithTimeout(ctx, pushTimeout)
	defer cancel()
	for ; confirmed < servers; confirmed++ {
		reply, err := replies.NextMsgWithContext(waiting)
		if errors.Is(err, context.DeadlineExceeded) && confirmed > 0 {
			break
		} else if err != nil {
			return 0, fmt.Errorf("no server confirms the account: %w", err)
		}
		var answer struct{ Error *struct{ Description string } }
		if err := json.Unmarshal(reply.Data, &answer); err != nil {
			return 0, fmt.Errorf("read a server's answer: %w", err)
		} else if answer.Error != nil {
			return 0, fmt.Errorf("a server refuses the account: %s", answer.Error.Description)
		}
	}
	return confirmed, nil
}
