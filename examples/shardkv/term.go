package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// recordInterval is how often a leader notes that it still leads.
const recordInterval = 20 * time.Millisecond

// term is one process's time as a partition's leader. It is kept in a file of its
// own, which shows how long it led even if the process is killed.
type term struct {
	Partition int       `json:"partition"`
	Epoch     uint64    `json:"epoch"`
	Host      string    `json:"host"`
	Took      time.Time `json:"took"`
	// Until is when it gave up the lead or, without GaveUp, the last time that it was known to lead.
	Until  time.Time `json:"until"`
	GaveUp bool      `json:"gave_up"`

	file *os.File
}

// beginTerm writes to the directory SHARDKV_TERMS, or else the working one.
func beginTerm(partition int, epoch uint64) (*term, error) {
	t := &term{Partition: partition, Epoch: epoch, Host: os.Getenv("BILLET_HOST"), Took: time.Now()}
	name := fmt.Sprintf("term-%d-%d-%d.json", partition, epoch, t.Took.UnixNano())
	var err error
	t.file, err = os.Create(filepath.Join(os.Getenv("SHARDKV_TERMS"), name))
	if err != nil {
		return nil, err
	}
	return t, t.record()
}

func (t *term) record() error {
	t.Until = time.Now()
	// The padding covers a longer record from before, so that one write does it all.
	_, err := t.file.WriteAt(fmt.Appendf(nil, "%-320s\n", encode(t)), 0)
	return err
}

func (t *term) end() error {
	t.GaveUp = true
	return errors.Join(t.record(), t.file.Close())
}
