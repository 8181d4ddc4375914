package daemon

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
)

// settings has a flag of each kind that the daemons have.
type settings struct {
	Zone, Server, Password string
	Embedded               bool
	MaxTasks               int
	KillGrace              time.Duration
	Tags, Labels           []string
	SecretFile             string
}

// given is what a user hands a daemon. A file is c.yaml in the working directory.
type given struct{ args, env, file string }

func (g given) start(t *testing.T) (s settings, err error) {
	t.Helper()
	t.Chdir(t.TempDir())
	if err := os.WriteFile("c.yaml", []byte(g.file), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("X_CONFIG", "c.yaml")
	for entry := range strings.SplitSeq(g.env, ";") {
		if name, value, found := strings.Cut(entry, "="); found {
			t.Setenv(name, value)
		}
	}
	cmd := &cobra.Command{Use: "x"}
	flags := cmd.Flags()
	flags.StringVar(&s.Zone, "zone", "", "")
	flags.StringVar(&s.Server, "server", "", "")
	flags.StringVar(&s.Password, "password", "", "")
	flags.BoolVar(&s.Embedded, "embedded", false, "")
	flags.IntVar(&s.MaxTasks, "max-tasks", 0, "")
	flags.DurationVar(&s.KillGrace, "kill-grace", time.Second, "")
	flags.StringSliceVar(&s.Tags, "tag", nil, "")
	flags.StringArrayVar(&s.Labels, "label", nil, "")
	check := func(secretFile string) (err error) {
		s.SecretFile = secretFile
		if s.KillGrace <= 0 {
			err = errors.New("kill grace must be above zero")
		}
		if s.MaxTasks < 0 {
			err = errors.Join(err, errors.New("--max-tasks: must not be negative"))
		}
		return err
	}
	Command(cmd, Program{Prefix: "X_", Pairs: []string{"label"}, Check: check, Run: func(context.Context) error { return nil }})
	cmd.SetArgs(append([]string{}, strings.Fields(g.args)...))
	err = cmd.Execute()
	return s, err
}

func asUTF16(text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = append(data, byte(unit), byte(unit>>8))
	}
	return string(data)
}

func TestSettings(t *testing.T) {
	for name, c := range map[string]struct {
		given
		want settings
	}{
		"a flag beats a variable, and that the file": {
			given{"--zone flag --tag flag", "X_ZONE=env;X_SERVER=env;X_TAG=env;X_LABEL=a=env", "zone: file\nserver: file\nmax-tasks: 3\ntag: [file]\nlabel: {b: file}"},
			settings{Zone: "flag", Server: "env", MaxTasks: 3, Tags: []string{"flag"}, Labels: []string{"a=env"}},
		},
		"a variable turns off what the file turns on": {given{env: "X_EMBEDDED=No", file: "embedded: true"}, settings{}},
		"empty is not set":                            {given{env: "X_ZONE=;X_TAG= ", file: "zone: z\nserver:\nlabel: null\nmax-tasks: ''"}, settings{Zone: "z"}},
		"values stay text": {
			given{file: "zone: no\ntag: [1.10, 010, 'a,b', null]\nlabel: {cuda: 12.10, 1e3: on, day: 2026-01-02, list: 'a, b', none: }"},
			settings{Zone: "no", Tags: []string{"1.10", "010", "a,b", "null"}, Labels: []string{"cuda=12.10", "1e3=on", "day=2026-01-02", "list=a, b", "none="}},
		},
		"lists as text": {
			given{env: "X_LABEL=a=1, \"b=2,3\",\r\nc=4\r\n", file: "tag: ssd, fast"},
			settings{Labels: []string{"a=1", "b=2,3", "c=4"}, Tags: []string{"ssd", "fast"}},
		},
		"aliases":          {given{file: "zone: &z eu\nlabel: {near: *z}"}, settings{Zone: "eu", Labels: []string{"near=eu"}}},
		"only comments":    {given{file: "---\n# zone: z\n"}, settings{}},
		"saved on Windows": {given{file: "\ufeffzone: z \r\nembedded: YES\r\ntag:\r\n  - a\r\n"}, settings{Zone: "z", Embedded: true, Tags: []string{"a"}}},
		"saved as UTF-16":  {given{file: asUTF16("zone: zürich\r\n")}, settings{Zone: "zürich"}},
		"a password keeps its spaces": {
			given{env: "X_PASSWORD=~/ a \r;X_ZONE= z\r"}, settings{Password: "~/ a ", Zone: "z"},
		},
		"a replaced password is still in the file": {
			given{env: "X_PASSWORD=new", file: "password: old"}, settings{Password: "new", SecretFile: "c.yaml"},
		},
		"a URL can hold a secret": {given{file: "server: nats://a:b@head"}, settings{Server: "nats://a:b@head", SecretFile: "c.yaml"}},
	} {
		t.Run(name, func(t *testing.T) {
			c.want.KillGrace = time.Second
			got, err := c.start(t)
			if diff := cmp.Diff(c.want, got); err != nil || diff != "" {
				t.Errorf("%v\n%s", err, diff)
			}
		})
	}
}

func TestFaults(t *testing.T) {
	for want, g := range map[string]given{
		`X_COLOUR: unknown variable: each is named for a flag, as X_DATA_DIR is
X_KILL_GRACE: --kill-grace "10": use a time such as 90s, 10m or 168h
X_LABELS: unknown variable: did you mean X_LABEL?
x_zone: unknown variable: did you mean X_ZONE?
c.yaml:4:1: "embedded" is also given on line 2: keep one
c.yaml:1:1: unknown setting "Max_Tasks": did you mean "max-tasks"?
c.yaml:2:11: --embedded "maybe": use true or false
c.yaml:3:7: --zone: give one value here, not a list or a mapping; quote text that has a colon or brackets
c.yaml:5:6: --tag: give a list, such as [a, b]
c.yaml:6:1: unknown setting "help": use the name of a flag that --help lists, without its dashes
c.yaml:7:12: --max-tasks: must not be negative`: {
			env:  "X_LABELS=a=b;X_COLOUR=red;x_zone=z;X_KILL_GRACE=10",
			file: "Max_Tasks: 1\nembedded: maybe\nzone: [a]\nembedded: true\ntag: {a: b}\nhelp: true\nmax-tasks: -1",
		},
		"c.yaml:1:13: kill grace must be above zero":                                                               {file: "kill-grace: 0s"},
		"--max-tasks: must not be negative":                                                                        {args: "--max-tasks -1", file: "max-tasks: 1"},
		"c.yaml:1:1: this line is a Markdown code fence: keep only what is between the fences":                     {file: "```yaml\nzone: a\n```"},
		"c.yaml:1:7: --zone: the text starts with a curly quote: type a straight one":                              {file: "zone: “a”"},
		"c.yaml:1:1: a config file cannot name another":                                                            {file: "config: other.yaml"},
		"c.yaml:2:1: a second YAML document starts here: join the two":                                             {file: "zone: a\n---\nzone: b"},
		"c.yaml:1:7: --zone: only a shell knows what ~ means: write the whole path":                                {file: "zone: ~/z"},
		"c.yaml: save the file as UTF-8 text, without control characters":                                          {file: "zone: z\xfcrich"},
		"X_CONFIG: --config: open gone.yaml: no such file or directory":                                            {env: "X_CONFIG=gone.yaml"},
		`c.yaml:1:9: --label: write "NAME: VALUE", with no "=" in the name`:                                        {file: "label: {a=b}"},
		`X_TAG: --tag: put commas between the items, and "quotes" around the whole of one that has a comma`:        {env: `X_TAG=a"b`},
		"c.yaml:2:1: not valid YAML: indent with spaces, not tabs, and quote text that starts with @, % or `":      {file: "label:\n\ta: b"},
		`c.yaml:1:11: not valid YAML: quote text that starts with "*" or "!"`:                                      {file: "password: *secret"},
		`c.yaml:1:11: --password: quote text that starts with "!"`:                                                 {file: "password: !secret"},
		`c.yaml:1:1: unknown setting "password=...": did you mean "password"?`:                                     {file: "password=secret: x"},
		`c.yaml:1:1: write a line for each setting, such as "data-dir: /srv/billet", with a space after the colon`: {file: "password=secret"},
		"unknown flag: --embeded; did you mean --embedded?":                                                        {args: "--embeded"},
		"unknown flag: -zone; did you mean --zone?":                                                                {args: "-zone=z"},
		"unknown flag: --colour; see x --help":                                                                     {args: "--colour"},
		`--max-tasks "many": use a whole number`:                                                                   {args: "--max-tasks many"},
		`unexpected argument "start": this program takes only flags; see x --help`:                                 {args: "start"},
	} {
		t.Run("", func(t *testing.T) {
			_, err := g.start(t)
			if _, ok := errors.AsType[settingsError](err); !ok || err.Error() != want {
				t.Errorf("%+v gave:\n%v\nand not:\n%s", g, err, want)
			}
		})
	}
}

// FuzzFile demands that any file is either taken, or refused with its name.
func FuzzFile(f *testing.F) {
	f.Add("zone: z\nlabel: {a: b}\ntag: [c]")
	f.Add("label: &a {a: *a}\n? [a]\n: b")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := (given{file: text}).start(t); err != nil && !strings.HasPrefix(err.Error(), "c.yaml:") {
			t.Errorf("the file is not named in: %v", err)
		}
	})
}
