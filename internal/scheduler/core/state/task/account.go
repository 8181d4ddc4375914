package task

import (
	"reflect"

	"github.com/billet-sched/billet/pkg/api"
)

// freeBytes of each entry do not count against its owner, since the limit on tasks covers them.
const freeBytes = 256

// Account is what one owner's tasks hold.
type Account struct {
	// Open counts those that have not ended. Bytes includes the ended ones that are kept.
	Open, Bytes int
	// WithOutputs counts those that name outputs and are kept, open or not.
	WithOutputs int
}

// Account returns an owner's account.
func (x *Table) Account(owner string) Account { return x.accounts[owner] }

// OpenCount counts the tasks that have not ended, created or not.
func (x *Table) OpenCount() int { return x.open }

// WithOutputsCount is the sum of the accounts' WithOutputs.
func (x *Table) WithOutputsCount() int { return x.withOutputs }

// withOutputs returns what the task's entry counts for in Account.WithOutputs.
func (t *Task) withOutputs() int {
	if t.NamesOutputs() {
		return max(1, t.spec.Count)
	}
	return 0
}

func (s *Store) adjustAccount(owner string, by Account) {
	a := s.accounts[owner]
	a.Open += by.Open
	a.Bytes += by.Bytes
	a.WithOutputs += by.WithOutputs
	s.open += by.Open
	s.withOutputs += by.WithOutputs
	if a == (Account{}) {
		delete(s.accounts, owner)
	} else {
		s.accounts[owner] = a
	}
}

// Bytes returns what the task's entry counts for in its owner's account. An array counts once.
func (t *Task) Bytes() int { return max(0, t.textBytes+ownBytes(t.command, t.env)-freeBytes) }

// BytesOf is Bytes for a spec that has not been accepted.
func BytesOf(spec *api.Task) int { return max(0, specBytes(spec)-freeBytes) }

// textHeader is counted for each text in a list, so that many short ones are not free.
const textHeader = 16

// ownBytes is specBytes for the fields that each task keeps for itself.
func ownBytes(command []string, env map[string]string) int {
	n := textHeader * len(command)
	for _, word := range command {
		n += len(word)
	}
	for name, value := range env {
		n += len(name) + len(value)
	}
	return n
}

// specBytes counts the text in a spec's lists and maps, whichever fields api.Task declares.
func specBytes(spec *api.Task) int { return collectionBytes(reflect.ValueOf(spec), false) }

// collectionBytes counts a text only within a collection. A field that is a single name has a bound of its own.
func collectionBytes(v reflect.Value, within bool) (n int) {
	switch v.Kind() {
	case reflect.String:
		if within {
			return v.Len()
		}
	case reflect.Pointer:
		if !v.IsNil() {
			return collectionBytes(v.Elem(), within)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			n += collectionBytes(v.Field(i), within)
		}
	case reflect.Slice:
		for i := range v.Len() {
			n += textHeader + collectionBytes(v.Index(i), true)
		}
	case reflect.Map:
		if v.Len() == 0 || v.Type() == reflect.TypeFor[api.Resources]() {
			return 0
		}
		for entries := v.MapRange(); entries.Next(); {
			n += collectionBytes(entries.Key(), true) + collectionBytes(entries.Value(), true)
		}
	default:
	}
	return n
}
