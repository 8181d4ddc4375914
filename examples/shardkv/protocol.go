package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"time"

	"github.com/nats-io/nats.go"
)

// A partition's replicas all hear its three subjects.
const (
	// ask carries a request, which the leader answers.
	ask = "ask"
	// copied carries entries that the leader has stored.
	copied = "copied"
	// catchUp asks the leader for all its entries.
	catchUp = "catch-up"
)

// partitions is the count in service.yaml. It is not taken from BILLET_PARTITIONS, on which
// replicas disagree after the service is scaled, so that a key always maps to one partition.
const partitions = 4

func subject(partition int, kind string) string { return fmt.Sprintf("shardkv.%d.%s", partition, kind) }

func partitionOf(key string) int {
	return int(crc32.ChecksumIEEE([]byte(key)) % partitions)
}

// request is a put if it has a value, and otherwise a get.
type request struct {
	Key   string  `json:"key"`
	Value *string `json:"value,omitempty"`
}

type response struct {
	Value string `json:"value,omitempty"`
	Error string `json:"error,omitempty"`
}

func connect(opts ...nats.Option) (*nats.Conn, error) {
	return nats.Connect(cmp.Or(os.Getenv("NATS_URL"), nats.DefaultURL), opts...)
}

const (
	// callTimeout outlasts the loss of a leader's host, which a pool notices in 15 s by default.
	callTimeout  = 30 * time.Second
	replyTimeout = 500 * time.Millisecond
	retryPause   = 50 * time.Millisecond
)

// call repeats a request until its partition has a leader.
func call(req request) (string, error) {
	nc, err := connect()
	if err != nil {
		return "", err
	}
	defer nc.Close()
	reply, err := requestWithRetry(nc, subject(partitionOf(req.Key), ask), encode(req))
	if err != nil {
		return "", err
	}
	var resp response
	err = json.Unmarshal(reply, &resp)
	if err == nil && resp.Error != "" {
		err = errors.New(resp.Error)
	}
	return resp.Value, err
}

func requestWithRetry(nc *nats.Conn, subject string, data []byte) ([]byte, error) {
	for began := time.Now(); ; time.Sleep(retryPause) {
		reply, err := nc.Request(subject, data, replyTimeout)
		if err == nil {
			return reply.Data, nil
		}
		if time.Since(began) > callTimeout || errors.Is(err, nats.ErrMaxPayload) {
			return nil, fmt.Errorf("no answer on %s: %w", subject, err)
		}
	}
}

// encode is for this program's own types, which always encode.
func encode(v any) []byte {
	data, _ := json.Marshal(v)
	return data
}
