package transport

import (
	"net/url"
	"strings"
)

// Redacted returns a list of server URLs without passwords and tokens.
func Redacted(servers string) string {
	list := strings.Split(servers, ",")
	for i, server := range list {
		if at := strings.LastIndex(server, "@"); at >= 0 {
			list[i] = server[at+1:]
			if u, err := url.Parse(strings.TrimSpace(server)); err == nil && u.Host != "" {
				list[i] = u.Scheme + "://" + list[i]
			}
		}
	}
	return strings.Join(list, ",")
}
