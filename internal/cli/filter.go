package cli

import (
	"iter"
	"slices"
	"strings"
)

// collect gathers items. Without an error the list is never nil, so that JSON shows [].
func collect[T any](items iter.Seq2[T, error]) ([]T, error) {
	list := []T{}
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		list = append(list, item)
	}
	return list, nil
}

// filterList keeps the items that pass, in place.
func filterList[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(items, func(item T) bool { return !keep(item) })
}

// inFilter reports whether a word is in a filter. An empty filter matches every word.
func inFilter[T comparable](word T, filter []T) bool {
	return len(filter) == 0 || slices.Contains(filter, word)
}

// matches is inFilter for a filter of one name.
func matches(name, filter string) bool { return filter == "" || name == filter }

// withinQueue reports whether a queue is at the filter's path or beneath it.
func withinQueue(path, filter string) bool {
	return matches(path, filter) || strings.HasPrefix(path, filter+"/")
}

// cutLabel reads NAME or NAME=VALUE[,VALUE].
func cutLabel(text string) (name string, values []string, valued bool) {
	name, list, _ := strings.Cut(text, "=")
	for value := range strings.SplitSeq(list, ",") {
		values = append(values, strings.TrimSpace(value))
	}
	return strings.TrimSpace(name), values, list != ""
}
