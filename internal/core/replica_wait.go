package core

import (
	"fmt"

	"github.com/billet-sched/billet/internal/wire"
	"github.com/billet-sched/billet/pkg/api"
)

// The public changes that begin and end a partition's wait for a copy.
const (
	partitionWaiting = Kind(api.EventPartitionWaiting)
	partitionResumed = Kind(api.EventPartitionResumed)
)

// acceptLoss gives up the copies that partitions wait for.
func (s *State) acceptLoss(request *wire.AcceptLoss, client, _ string) error {
	if _, err := s.ownService(request.Service, client); err != nil {
		return err
	}
	return fmt.Errorf("no partition of %s waits for a copy", request.Service)
}
