package console

import (
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
)

type listData struct {
	filterForm
	audit.Page
	Filter audit.Filter
	// Total counts the records on all pages. There are more unless it is Exact. A search has none.
	Total int64
	Exact bool
	// NextURL and FirstURL lead to other pages. Timeline and the downloads are empty where there is none.
	NextURL, FirstURL, Timeline, CSV, Evidence string
	// Damage says what is wrong with the payloads, if the commands could not be read.
	Damage string
}

func (c *console) list(v pageRequest) (page, error) {
	query := v.Request().URL.Query()
	// A submitted form names every field. The URL to share names only those in use.
	if tidy := withoutEmpty(query); tidy.Encode() != query.Encode() {
		return page{}, v.Redirect(http.StatusSeeOther, pageURL("/records", tidy))
	}
	rules, err := c.activeRules(v)
	if err != nil && !errors.Is(err, audit.ErrInvalid) {
		return page{}, err
	}
	data := listData{filterForm: newFilterForm(query, rules, v.view.MayReadContent())}
	shown := page{Template: "list", Title: "Decisions", Section: "records", Data: &data}
	if data.Filter, err = parseFilter(query, c.Now()); err == nil {
		err = data.fetch(v)
	}
	if bad, ok := errors.AsType[*audit.FilterError](err); ok {
		data.explain(bad)
		return shown, nil
	}
	if _, known := rules[data.Filter.Rule]; err == nil && !known && data.Filter.Rule != "" && len(data.Records) == 0 {
		// Part of an id or of a title will do, unless some record has exactly that id.
		if used, _, _ := v.view.Count(v.Request().Context(), audit.Filter{Rule: data.Filter.Rule}); used == 0 {
			if data.Similar = data.rulesLike(data.Filter.Rule); len(data.Similar) == 1 {
				return page{}, v.Redirect(http.StatusSeeOther, data.Similar[0].URL)
			}
		}
	}
	return shown, err
}

func withoutEmpty(query url.Values) url.Values {
	tidy := url.Values{}
	for name, values := range query {
		if values = slices.DeleteFunc(slices.Clone(values), func(value string) bool { return value == "" }); len(values) > 0 {
			tidy[name] = values
		}
	}
	return tidy
}

func pageURL(path string, query url.Values) string {
	return (&url.URL{Path: root + path, RawQuery: query.Encode()}).String()
}

// with returns a query with one value replaced, or removed if it is empty.
func with(query url.Values, name, value string) url.Values {
	changed := maps.Clone(query)
	changed.Set(name, value)
	return withoutEmpty(changed)
}

func (d *listData) fetch(v pageRequest) (err error) {
	ctx, f := v.Request().Context(), d.Filter
	if d.Page, d.Damage, err = listWithSummaries(v, f); err != nil {
		return err
	}
	if f.Contains == "" {
		if d.Total, d.Exact, err = v.view.Count(ctx, f); err != nil {
			return err
		}
	}
	whole := with(d.Query, "cursor", "")
	if d.Next != "" {
		d.NextURL = pageURL("/records", with(d.Query, "cursor", d.Next))
	}
	if f.Cursor != "" {
		d.FirstURL = pageURL("/records", whole)
	}
	if len(f.Tags) > 0 {
		d.Timeline = pageURL("/timeline", url.Values{"tag": f.Tags.Pairs()})
	}
	if v.view.MayExport() && len(d.Records) > 0 {
		f.Cursor, f.Limit, f.Oldest = "", 0, false
		d.CSV, d.Evidence = exportURL("csv", f), exportURL("evidence", f)
	}
	return nil
}

// listWithSummaries still lists the records if their payloads are damaged, and then says so.
func listWithSummaries(v pageRequest, f audit.Filter) (found audit.Page, damage string, err error) {
	f.Summaries = true
	if found, err = v.view.List(v.Request().Context(), f); !errors.Is(err, audit.ErrInvalid) || f.Contains != "" {
		return found, "", err
	}
	f.Summaries, damage = false, err.Error()
	found, err = v.view.List(v.Request().Context(), f)
	return found, damage, err
}

// Percent is how much of the log a search has passed.
func (d listData) Percent() int64 { return 100 * d.Searched / max(d.Size, 1) }

func exportURL(format string, f audit.Filter) string {
	return pageURL("/export", with(f.Query(), "format", format))
}

// export takes the filter as the REST API does.
func (c *console) export(v pageRequest) (page, error) {
	query, err := url.ParseQuery(v.Request().URL.RawQuery)
	if err != nil {
		return page{}, &audit.FilterError{Name: "query", Problem: "is not URL-encoded"}
	}
	f, err := audit.ParseFilter(with(query, "format", ""), c.Now())
	if err != nil {
		return page{}, err
	}
	end, err := c.Log.Limits.BeginScan(v.Request().Context(), v.who)
	if err != nil {
		return page{}, err
	}
	defer end()
	return page{}, rest.SendExport(v, v.view, f)
}
