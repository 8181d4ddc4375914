package proc

import "testing"

// FuzzProcessName has a task choose its own name, which /proc/PID/stat does not escape.
func FuzzProcessName(f *testing.F) {
	f.Add("a) Z 1 2 (\n")
	f.Fuzz(func(t *testing.T, name string) {
		ParseStat(7, []byte(name))
		got, ok := ParseStat(7, []byte("7 ("+name+") S 1 8 9 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 555 0 0\n"))
		if want := (Info{PID: 7, Parent: 1, Name: name, Group: 8, Session: 9, Birth: 555}); !ok || got != want {
			t.Errorf("read %+v", got)
		}
	})
}
