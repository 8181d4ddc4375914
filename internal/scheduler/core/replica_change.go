package core

import "github.com/billet-sched/billet/internal/protocol"

// Replica is the replica that a change is about.
type Replica struct {
	Key       string `json:"key"`
	Partition int    `json:"p"`
	// Role and Epoch are as they are after the change. Top is set where one is given.
	Role  string `json:"role"`
	Epoch uint64 `json:"epoch"`
	Top   bool   `json:"top,omitempty"`
	// Copy marks a new replica that counts against the throttles.
	Copy bool `json:"copy,omitempty"`
	// Data is as it is after the change. Ping gives the replica's host an order to echo.
	Data dataState `json:"data,omitempty"`
	Ping bool      `json:"ping,omitempty"`
	// From is the host of the replica that it replaces.
	From   string                  `json:"from,omitempty"`
	Report *protocol.ReplicaReport `json:"report,omitempty"`
}
