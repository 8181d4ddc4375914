package naming

import "strings"

const roleTag = "billet-role:"

// Tags is what billet setup writes in a user's JWT. Role is empty for one that it did not make.
type Tags struct {
	Role                           string
	Pools, Servers, Administrators []string
}

type tagList struct {
	prefix string
	values *[]string
}

func (t *Tags) lists() []tagList {
	return []tagList{{"billet-pool:", &t.Pools}, {"billet-server:", &t.Servers}, {"billet-administrator:", &t.Administrators}}
}

// List returns the tags as a JWT holds them.
func (t Tags) List() []string {
	tags := []string{roleTag + t.Role}
	for _, list := range t.lists() {
		for _, value := range *list.values {
			tags = append(tags, list.prefix+value)
		}
	}
	return tags
}

// ReadTags undoes List, and ignores tags that are not Billet's.
func ReadTags(tags []string) (t Tags) {
	for _, tag := range tags {
		if role, found := strings.CutPrefix(tag, roleTag); found && t.Role == "" {
			t.Role = role
		}
		for _, list := range t.lists() {
			if value, found := strings.CutPrefix(tag, list.prefix); found {
				*list.values = append(*list.values, value)
			}
		}
	}
	return t
}
