package textfile

import "testing"

func TestDecode(t *testing.T) {
	const refused = "refused"
	for name, c := range map[string][2]string{
		"UTF-8 with a mark":         {"\ufeffab", "ab"},
		"invalid UTF-8":             {"a\xe9", "a\xe9"},
		"little-endian":             {"\xff\xfea\x00b\x00", "ab"},
		"big-endian":                {"\xfe\xff\x00a\x00\n", "a\n"},
		"a line end added by echo":  {"\xff\xfea\x00b\x00\n", "ab"},
		"a replacement as written":  {"\xff\xfea\x00\xfd\xff", "a\ufffd"},
		"half a character":          {"\xff\xfea\x00b", refused},
		"half a pair in the middle": {"\xff\xfea\x00\x3d\xd8b\x00c\x00", refused},
		"UTF-16 without a mark":     {"a\x00b\x00", refused},
		"UTF-32":                    {"\x00\x00\xfe\xff\x00\x00\x00a", refused},
	} {
		text, err := Decode([]byte(c[0]))
		got := string(text)
		if err != nil {
			got = refused
		}
		if got != c[1] {
			t.Errorf("%s: got %q, want %q (error: %v)", name, got, c[1], err)
		}
	}
}
