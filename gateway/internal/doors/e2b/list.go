package e2b

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// maxPage is the most that one page of a list has.
const maxPage = 100

// listQuery is the query of a list, with its paging parsed.
type listQuery struct {
	url.Values
	limit       int
	oldestFirst bool
}

// parseListQuery refuses a filter that is not among those named, since to ignore it would list too much.
func parseListQuery(raw string, filters ...string) (query listQuery, err error) {
	if query.Values, err = url.ParseQuery(raw); err != nil {
		return query, problem.Invalid("query", "it is not a URL's query")
	}
	for _, name := range slices.Sorted(maps.Keys(query.Values)) {
		if !slices.Contains(append(filters, "limit", "order", "nextToken"), name) {
			return query, errUnknownField(problem.Shorten(name))
		}
	}
	if query.limit, err = strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxPage))); err != nil || query.limit < 1 {
		return query, problem.Invalid("limit", "want a whole number, at least 1")
	}
	order := cmp.Or(query.Get("order"), "desc")
	if order != "asc" && order != "desc" {
		return query, problem.Invalid("order", "want asc or desc")
	}
	query.limit, query.oldestFirst = min(query.limit, maxPage), order == "asc"
	return query, nil
}

// replyPage takes items that are in the order of their ids. The token of the next page is the last id of this one.
func replyPage[T any](k *call, query listQuery, items []T, id func(T) string, describe func(T) object) error {
	direction := 1
	if !query.oldestFirst {
		direction = -1
		slices.Reverse(items)
	}
	if after := query.Get("nextToken"); after != "" {
		items = slices.DeleteFunc(items, func(item T) bool { return cmp.Compare(id(item), after) != direction })
	}
	if len(items) > query.limit {
		items = items[:query.limit]
		k.Response().Header().Set("X-Next-Token", id(items[len(items)-1]))
	}
	page := []object{}
	for _, item := range items {
		page = append(page, describe(item))
	}
	return rest.Reply(k.Context, http.StatusOK, page)
}

// sandboxFilter selects sandboxes. What is empty selects all.
type sandboxFilter struct {
	tags         map[string]string
	states       []string
	template     string
	startedAfter time.Time
}

func parseSandboxFilter(query url.Values) (f sandboxFilter, err error) {
	f.template, f.tags = query.Get("template"), map[string]string{}
	f.states = strings.FieldsFunc(strings.Join(query["state"], ","), func(r rune) bool { return r == ',' })
	if slices.ContainsFunc(f.states, func(state string) bool { return state != stateRunning && state != statePaused }) {
		return f, problem.Invalid("state", "want running, paused or both")
	}
	if text := query.Get("startedAfter"); text != "" {
		if f.startedAfter, err = time.Parse(time.RFC3339, text); err != nil {
			return f, problem.Invalid("startedAfter", "want a time in RFC 3339")
		}
	}
	// The pairs are a query of their own, whose keys and values the SDKs have escaped once more.
	pairs, err := url.ParseQuery(query.Get("metadata"))
	for escaped, values := range pairs {
		key, keyErr := url.PathUnescape(escaped)
		value, valueErr := url.PathUnescape(values[0])
		_, twice := f.tags[key]
		if f.tags[key] = value; keyErr != nil || valueErr != nil || twice || len(values) > 1 {
			err = strconv.ErrSyntax
		}
	}
	if err != nil {
		return f, problem.Invalid("metadata", "want KEY=VALUE pairs, joined by &, with each key once and each part escaped")
	}
	return f, nil
}

func (f sandboxFilter) excludes(sandbox client.Sandbox) bool {
	return !audit.Tags(sandbox.Tags).Has(f.tags) || len(f.states) > 0 && !slices.Contains(f.states, stateOf(sandbox)) ||
		f.template != "" && f.template != templateOf(sandbox) || sandbox.CreatedAt.Before(f.startedAfter)
}

func (d *door) list(k *call) error {
	query, err := parseListQuery(k.Request().URL.RawQuery, "metadata", "state", "template", "startedAfter")
	if err != nil {
		return err
	}
	filter, err := parseSandboxFilter(query.Values)
	if err != nil {
		return err
	}
	list, err := d.Service.List(k.ctx, k.who.Name)
	if err != nil {
		return err
	}
	return replyPage(k, query, slices.DeleteFunc(list.Sandboxes, filter.excludes), func(s client.Sandbox) string { return s.ID }, describe)
}
