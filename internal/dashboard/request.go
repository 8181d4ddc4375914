package dashboard

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/billet-sched/billet/pkg/api"
)

// maxQuery bounds the length of a query string, and so of the caches' keys.
const maxQuery = 4096

// request is one page with its query string. Templates call its exported methods.
type request struct {
	*pool
	Page  *page
	query url.Values
}

// request drops the spaces that pasting adds and the empty fields that forms send. An
// empty zone or cluster stays, since it means the hosts that have none.
func (p *pool) request(page *page, given url.Values) *request {
	v := &request{pool: p, Page: page, query: url.Values{}}
	for name := range given {
		if value := strings.TrimSpace(given.Get(name)); value != "" || name == "zone" || name == "cluster" {
			v.query.Set(name, value)
		}
	}
	return v
}

func (v *request) Get(name string) string { return v.query.Get(name) }
func (v *request) Has(name string) bool   { return v.query.Has(name) }
func (v *request) PoolName() string       { return v.name }

// PoolFlag is what a suggested command needs to reach this pool.
func (v *request) PoolFlag() string {
	if v.name == api.DefaultPool {
		return ""
	}
	return " --pool " + v.name
}

// Filtered reports whether the address narrows the page.
func (v *request) Filtered() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(v.query)), func(name string) bool {
		return name != "page" && name != "span" && name != "by"
	})
}

// With links to the first page of this list, with some names and values changed.
func (v *request) With(pairs ...string) string {
	query := v.Keep()
	for pair := range slices.Chunk(pairs, 2) {
		query.Set(pair[0], pair[1])
	}
	return v.link(query)
}

// Without links to the first page of this list, less some names.
func (v *request) Without(names ...string) string { return v.link(v.Keep(names...)) }

// Keep returns what a form must carry beside its own fields.
func (v *request) Keep(except ...string) url.Values {
	query := maps.Clone(v.query)
	maps.DeleteFunc(query, func(name string, _ []string) bool { return name == "page" || slices.Contains(except, name) })
	return query
}

func (v *request) link(query url.Values) string {
	return strings.TrimSuffix("./"+v.Page.Path+"?"+query.Encode(), "?")
}

// option is one of a row of links, of which one is in force.
type option struct {
	Name, Link string
	Chosen     bool
	// Count is left out when it is zero.
	Count int
}

// Pools links to this section in each pool, if there are several.
func (v *request) Pools() (options []option) {
	if len(v.pools) == 1 {
		return nil
	}
	for i, p := range v.pools {
		link := v.root
		if i > 0 {
			link += "pools/" + p.name + "/"
		}
		options = append(options, option{Name: p.name, Link: link + v.Page.Section, Chosen: p == v.pool})
	}
	return options
}

// choose returns which of some values a name has, or "", and links to each. The link
// to none of them comes first, and is called none.
func (v *request) choose(name, none string, values []string) (chosen string, options []option, _ error) {
	options = []option{{Name: none, Link: v.Without(name), Chosen: !v.Has(name)}}
	for _, value := range values {
		match := strings.EqualFold(value, v.Get(name))
		options = append(options, option{Name: value, Link: v.With(name, value), Chosen: match})
		if match {
			chosen = value
		}
	}
	if chosen == "" && v.Has(name) {
		return "", nil, badAddress("%s %q is unknown: use one of %s.", name, v.Get(name), strings.Join(values, ", "))
	}
	return chosen, options, nil
}

// pager links the pages of a long list.
type pager struct {
	Number, Of     int
	Previous, Next string
}

// pager takes a number beyond the end as the last, since a live list may shrink.
func (v *request) pager(parts int) (pager, error) {
	number, err := strconv.Atoi(cmp.Or(v.Get("page"), "1"))
	if err != nil || number < 1 {
		return pager{}, badAddress("page %q is not a number from 1 up.", v.Get("page"))
	}
	p := pager{Number: min(number, max(1, parts)), Of: parts}
	if p.Number > 1 {
		p.Previous = v.With("page", strconv.Itoa(p.Number-1))
	}
	if p.Number < parts {
		p.Next = v.With("page", strconv.Itoa(p.Number+1))
	}
	return p, nil
}

func paginate[T any](v *request, all []T, size int) ([]T, pager, error) {
	p, err := v.pager((len(all) + size - 1) / size)
	if err != nil {
		return nil, p, err
	}
	return first(all[(p.Number-1)*size:], size), p, nil
}

func first[T any](all []T, n int) []T { return all[:min(n, len(all))] }

// pageError is shown in place of a page whose address is wrong or names nothing.
type pageError struct {
	status        int
	Title, Detail string
}

func (r *pageError) Error() string { return r.Detail }

func badAddress(format string, args ...any) error {
	return &pageError{http.StatusBadRequest, "This address has a mistake", fmt.Sprintf(format, args...)}
}
