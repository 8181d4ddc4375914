package imagespec

import (
	"strings"
	"testing"
)

func TestParseReference(t *testing.T) {
	digest := "sha256:" + strings.Repeat("ab", 32)
	for text, want := range map[string]Reference{
		"alpine":                         {Repository: "alpine"},
		"nvidia/cuda:12.4.1-base_X":      {Repository: "nvidia/cuda", Tag: "12.4.1-base_X"},
		"registry.example/tools/go:1.26": {Registry: "registry.example", Repository: "tools/go", Tag: "1.26"},
		"localhost/a__b--c":              {Registry: "localhost", Repository: "a__b--c"},
		"head:5000/go":                   {Registry: "head:5000", Repository: "go"},
		"[::1]:5000/go:1@" + digest:      {Registry: "[::1]:5000", Repository: "go", Tag: "1", Digest: digest},
	} {
		if got, err := ParseReference(text); err != nil || got != want || DigestIn(text) != want.Digest {
			t.Errorf("%s gives %+v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"docker://alpine":                 "no scheme",
		"Alpine":                          "lower-case",
		"alpine ":                         "lower-case",
		"tools//go":                       "lower-case",
		"../go":                           "registry",
		"alpine:":                         "a tag",
		"alpine:3\n":                      "a tag",
		"alpine@sha256:abc":               "a digest",
		"ann:hunter2@registry.example/go": "a digest",
		strings.Repeat("a", 256):          "255 bytes",
	} {
		if _, err := ParseReference(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func TestParseMount(t *testing.T) {
	for text, want := range map[string]Mount{
		"/data/":            {Source: "/data", Target: "/data"},
		"/data:ro":          {Source: "/data", Target: "/data", ReadOnly: true},
		"/data/../x:/in:rw": {Source: "/x", Target: "/in"},
		"/:/host:ro":        {Source: "/", Target: "/host", ReadOnly: true},
	} {
		if got, err := ParseMount(text); err != nil || got != want {
			t.Errorf("%s gives %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "ro", "data", "./data:/in", "/data:", "/data:in", "/a:/b:z", "/", "/data:/x/.."} {
		if got, err := ParseMount(text); err == nil {
			t.Errorf("%q gives %+v", text, got)
		}
	}
}
