package client

import (
	"context"
	"fmt"
	"iter"

	"github.com/billet-sched/billet/internal/protocol"
)

// This file has the shapes in which queries return: one value, a list in pages, and a value that is polled.

// required returns the value that a reply to op must have.
func required[T any](op protocol.Operation, value *T) (T, error) {
	if value == nil {
		return *new(T), emptyReply(op)
	}
	return *value, nil
}

// first returns the one item that a reply to op must list.
func first[T any](op protocol.Operation, items []T) (T, error) {
	if len(items) == 0 {
		return *new(T), emptyReply(op)
	}
	return items[0], nil
}

func emptyReply(op protocol.Operation) error {
	return fmt.Errorf("the answer to a %s query is empty", op.Name())
}

// pages yields a list. request makes the query for a page, and items returns a reply's
// items and the next page.
func pages[Request protocol.Query, Reply, T any](
	ctx context.Context, c *Client, op protocol.Op[Request, Reply],
	request func(page string) Request, items func(*Reply) ([]T, string),
) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		page := ""
		for {
			reply, err := call(ctx, c, op, request(page), untilTimeout)
			if err != nil {
				yield(*new(T), err)
				return
			}
			list, next := items(reply)
			for _, item := range list {
				if !yield(item, nil) {
					return
				}
			}
			if next == "" {
				return
			}
			page = next
		}
	}
}

func listRequest(page string) *protocol.ListRequest { return &protocol.ListRequest{Page: page} }

// poll repeats get until its result is done, and passes each result to progress, which
// may be nil. With an error comes the last result.
func poll[T any](ctx context.Context, get func() (T, error), done func(T) bool, progress func(T)) (last T, err error) {
	var retry backoff
	for {
		result, err := get()
		if err != nil {
			return last, err
		}
		last = result
		if progress != nil {
			progress(result)
		}
		if done(result) {
			return result, nil
		}
		if err := retry.pause(ctx); err != nil {
			return last, err
		}
	}
}
