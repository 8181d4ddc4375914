// Package e2e has the scenarios that run Billet's built programs together, as real processes
// around real NATS servers. Package harness starts them.
package e2e

import (
	"testing"

	"github.com/billet-sched/billet/tests/crossing"
	"github.com/billet-sched/billet/tests/harness"
)

const pool = harness.Pool

func TestMain(m *testing.M) {
	crossing.Main()
	harness.Main(m)
}
