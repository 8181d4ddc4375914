package core

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// Settings returns the pool's settings.
func (s *State) Settings() api.Settings { return s.settings }

func (s *State) administers(client string) bool {
	return slices.Contains(s.settings.Administrators, client) || slices.Contains(s.cfg.Administrators, client)
}

// MayTouch reports whether a client may change an owner's work, or read its output.
func (s *State) MayTouch(client, owner string) bool { return client == owner || s.administers(client) }

// mayOperate lets anyone act in a pool that has no administrators.
func (s *State) mayOperate(client, action string) error {
	if admins := slices.Concat(s.cfg.Administrators, s.settings.Administrators); len(admins) > 0 && !s.administers(client) {
		return refuse(protocol.CodeForbidden, "only an administrator (%s) may %s, and %s is none", strings.Join(admins, ", "), action, client)
	}
	return nil
}

func (s *State) configure(settings *api.Settings, client, trace string) error {
	if err := s.mayOperate(client, "change the settings"); err != nil {
		return err
	}
	if err := settings.Validate(); err != nil || reflect.DeepEqual(settings.WithDefaults(), s.settings.WithDefaults()) {
		return err
	}
	if err := s.keepsQueues(settings); err != nil {
		return err
	}
	s.decide(Change{Kind: settingsChanged, Settings: settings, Client: client, Trace: s.hostsChanged("the settings changed", trace)})
	s.reviewAll()
	return nil
}

// applySettings reads every waiting task afresh. Reservations end, and are made again if they are still due.
func (s *State) applySettings(settings *api.Settings) {
	var waiting []*task
	for t := range s.allTasks() {
		if t.line != nil {
			s.dequeue(t)
			waiting = append(waiting, t)
		}
	}
	s.settings = *settings
	clear(s.shelves.demands[:])
	s.index.Configure(*settings)
	s.replant()
	for _, h := range s.index.Hosts() {
		s.changed(s.hosts[h.ID()])
	}
	for t := range s.allTasks() {
		if q := s.queues[t.queue.path]; q != nil && !t.state.Final() {
			if t.queue = q; t.active() {
				s.charge(t, t.need())
			}
		}
	}
	for _, a := range s.arrays {
		a.rest.queue = cmp.Or(s.queues[a.rest.queue.path], a.rest.queue)
	}
	for _, t := range waiting {
		since := t.pendingSince
		s.enqueue(t)
		t.pendingSince = since
	}
}
