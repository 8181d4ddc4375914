package supervisor

import (
	"bytes"
	"testing"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/protocol/codec"
)

func FuzzRecord(f *testing.F) {
	f.Add([]byte("\n" + `{"key":"a","pid":7,"boot":"b","cgroups":["/c"]}` + "\n" + `{"key":"a","outcome":"exited","exit_code":3,"note":"AA=="}`))
	f.Add([]byte(`{"key":"b","started":"2026-01-02T03:04:05Z"}` + "\n" + `{"key":"a","outc`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if r := parseRecord(data, "a"); r.Key != "a" {
			t.Errorf("read the record of %q", r.Key)
		}
		if r := parseRecord(append(bytes.Clone(data), "\n"+`{"key":"a","outcome":"lost"}`...), "a"); r.Outcome != Lost || r.ExitCode != nil {
			t.Errorf("damage spoilt the next line: %+v", r)
		}
	})
}

func FuzzFrame(f *testing.F) {
	spec := confined("a", "true", cgroup.Limits{Memory: 1})
	spec.User = &taskuser.User{Groups: []int{1}}
	for _, v := range []any{
		[]command{{Start: &spec}, {Deadline: &Deadline{Term: "t"}}},
		[]event{{Status: &Status{Key: "a", ExitCode: new(1)}}},
		hello{Version: protocolVersion, Attempts: []Status{{Key: "a"}}},
	} {
		var frame bytes.Buffer
		_ = codec.WriteFrame(&frame, v)
		f.Add(frame.Bytes())
	}
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, v := range []any{new([]command), new([]event), new(hello)} {
			if codec.ReadFrame(bytes.NewReader(data), new(bytes.Buffer), v) != nil {
				continue
			}
			var again bytes.Buffer
			_ = codec.WriteFrame(&again, v)
			if err := codec.ReadFrame(&again, new(bytes.Buffer), v); err != nil {
				t.Errorf("%+v does not come back: %v", v, err)
			}
		}
	})
}
