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

// maxQuery bounds the keys under which renderings and readings are kept.
const maxQuery = 4096

// visit is a page's address. Templates call its exported methods.
type visit struct {
	*pool
	Page  *page
	query url.Values
}

// visit drops the spaces that pasting adds and the empty fields that forms send. An
// empty zone or cluster stays, since it means the hosts that have none.
func (p *pool) visit(page *page, given url.Values) *visit {
	v := &visit{pool: p, Page: page, query: url.Values{}}
	for name := range given {
		if value := strings.TrimSpace(given.Get(name)); value != "" || name == "zone" || name == "cluster" {
			v.query.Set(name, value)
		}
	}
	return v
}

func (v *visit) Get(name string) string { return v.query.Get(name) }
func (v *visit) Has(name string) bool   { return v.query.Has(name) }
func (v *visit) PoolName() string       { return v.name }

// PoolFlag is what a suggested command needs to reach this pool.
func (v *visit) PoolFlag() string {
	if v.name == api.DefaultPool {
		return ""
	}
	return " --pool " + v.name
}

// Filtered reports whether the address narrows the page.
func (v *visit) Filtered() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(v.query)), func(name string) bool { return name != "page" && name != "span" && name != "by" })
}

// With links to the first part of this page, with some names and values changed.
func (v *visit) With(pairs ...string) string {
	query := v.Keep()
	for pair := range slices.Chunk(pairs, 2) {
		query.Set(pair[0], pair[1])
	}
	return v.link(query)
}

// Without links to the first part of this page, less some names.
func (v *visit) Without(names ...string) string { return v.link(v.Keep(names...)) }

// Keep returns what a form must carry beside its own fields.
func (v *visit) Keep(except ...string) url.Values {
	query := maps.Clone(v.query)
	maps.DeleteFunc(query, func(name string, _ []string) bool { return name == "page" || slices.Contains(except, name) })
	return query
}

func (v *visit) link(query url.Values) string {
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
func (v *visit) Pools() (options []option) {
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
func (v *visit) choose(name, none string, values []string) (chosen string, options []option, _ error) {
	options = []option{{Name: none, Link: v.Without(name), Chosen: !v.Has(name)}}
	for _, value := range values {
		match := strings.EqualFold(value, v.Get(name))
		if options = append(options, option{Name: value, Link: v.With(name, value), Chosen: match}); match {
			chosen = value
		}
	}
	if chosen == "" && v.Has(name) {
		return "", nil, badAddress("%s %q is unknown: use one of %s.", name, v.Get(name), strings.Join(values, ", "))
	}
	return chosen, options, nil
}

// pager leads through a list that is shown in parts.
type pager struct {
	Number, Of     int
	Previous, Next string
}

// pager takes a number beyond the end as the last, since a live list may shrink.
func (v *visit) pager(parts int) (pager, error) {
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

func paginate[T any](v *visit, all []T, size int) ([]T, pager, error) {
	p, err := v.pager((len(all) + size - 1) / size)
	if err != nil {
		return nil, p, err
	}
	return first(all[(p.Number-1)*size:], size), p, nil
}

func first[T any](all []T, n int) []T { return all[:min(n, len(all))] }

// refusal is a page's answer to an address that shows nothing.
type refusal struct {
	status        int
	Title, Detail string
}

func (r *refusal) Error() string { return r.Detail }

func badAddress(format string, args ...any) error {
	return &refusal{http.StatusBadRequest, "This address has a mistake", fmt.Sprintf(format, args...)}
}
