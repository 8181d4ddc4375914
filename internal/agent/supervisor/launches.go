package supervisor

import "sync"

// maxLaunches is how many attempts of one launchGroup are launched at once.
const maxLaunches = 8

// launchGroup names the attempts that wait for each other's launches. An image or a container's processes can
// hold up the runtime, so each owner's containers are a group of their own. All other work is in the zero group.
type launchGroup struct {
	containers bool
	owner      string
}

// launches bounds concurrent launches, each of which occupies a thread.
type launches struct {
	mu sync.Mutex
	// groups has those in which an attempt is being launched, or waits to be.
	groups map[launchGroup]*launchSlots
}

type launchSlots struct {
	taken chan struct{}
	// users counts the attempts that have a slot or wait for one. It is guarded by the launches' mu.
	users int
}

// begin waits for an attempt's turn. The caller calls end once the attempt has been launched.
func (l *launches) begin(spec Spec) (end func()) {
	var group launchGroup
	if spec.Image != "" {
		group = launchGroup{containers: true, owner: spec.Owner}
	}
	slots := l.join(group)
	slots.taken <- struct{}{}
	return func() {
		<-slots.taken
		l.mu.Lock()
		defer l.mu.Unlock()
		slots.users--
		if slots.users == 0 {
			delete(l.groups, group)
		}
	}
}

func (l *launches) join(group launchGroup) *launchSlots {
	l.mu.Lock()
	defer l.mu.Unlock()
	slots := l.groups[group]
	if slots == nil {
		slots = &launchSlots{taken: make(chan struct{}, maxLaunches)}
		l.groups[group] = slots
	}
	slots.users++
	return slots
}
