package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"os"
)

// entry is a value and its version. Billet's epoch rises with each leader, so the
// entries of all leaders fall into one order, whatever order they arrive in.
type entry struct {
	Value string `json:"value"`
	Epoch uint64 `json:"epoch"`
	Seq   uint64 `json:"seq"`
}

func (e entry) newerThan(f entry) bool {
	return cmp.Or(cmp.Compare(e.Epoch, f.Epoch), cmp.Compare(e.Seq, f.Seq)) > 0
}

// store is a partition's entries. Its log is in the working directory, which
// outlasts a restart of the replica.
type store struct {
	entries map[string]entry
	log     *os.File
}

func openStore() (*store, error) {
	log, err := os.OpenFile("data.log", os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(log)
	s := &store{entries: map[string]entry{}, log: log}
	for line := range bytes.Lines(data) {
		// A line that was cut short was never acknowledged, and adds nothing.
		_ = json.Unmarshal(line, &s.entries)
	}
	return s, err
}

// merge keeps the entries that are newer than its own.
func (s *store) merge(entries map[string]entry) error {
	for key, e := range entries {
		if !e.newerThan(s.entries[key]) {
			continue
		}
		if _, err := s.log.Write(append([]byte("\n"), encode(map[string]entry{key: e})...)); err != nil {
			return err
		}
		s.entries[key] = e
	}
	return nil
}
