package console

import (
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/policies"
)

// anyKind is the URL's value for "every kind". With no kind at all, the list shows decisions.
const anyKind = "any"

// maxFetches bounds the pages of the log that one page of the list is made from.
const maxFetches = 8

type listData struct {
	Query   url.Values
	Selects []choice
	// Kept are the filters that links set and the form has no field for.
	Kept        map[string]string
	Records     []audit.Record
	Next        string
	HidesWarm   bool
	FilterError string
}

type choice struct {
	Name, Label, Any string
	Options          []string
}

func choices(query url.Values) []choice {
	list := []choice{
		{"verdict", "Verdict", "any", []string{audit.VerdictAllow, audit.VerdictDeny}},
		{"door", "Door", "any", []string{"rest", "mcp", "docker", "internal"}},
		{"status", "Status", "any", []string{
			"exited", "signaled", "timeout", "cpu_limit", "out_of_memory", "output_limit", "cancelled", "failed", "not_started", audit.StatusUnknown,
			"done", "deleted", "deleted_by_admin", "expired", "idle", "revoked", "principal_suspended", "died", "unresponsive", "protocol_error", "evicted", "budget_spent", "stopped",
		}},
		{"kind", "Kind", audit.KindDecision, []string{
			anyKind, audit.KindOutcome, audit.KindRefusal, audit.KindShadow, audit.KindApproval, audit.KindDisk, audit.KindValidation, audit.KindPolicy, audit.KindTrust,
			audit.KindToken, audit.KindSuspension, audit.KindSandbox, audit.KindKey, audit.KindConfig, audit.KindContract, audit.KindAccess, audit.KindErasure, audit.KindChunk, audit.KindPredicate,
		}},
	}
	for i, c := range list {
		if given := query.Get(c.Name); given != "" && !slices.Contains(c.Options, given) {
			list[i].Options = append(c.Options, given)
		}
	}
	return list
}

func (c *console) list(v pageRequest) (page, error) {
	query := v.Request().URL.Query()
	// A submitted form names every field. The URL to share names only those in use.
	given := len(query)
	if maps.DeleteFunc(query, func(name string, _ []string) bool { return query.Get(name) == "" }); len(query) < given {
		return page{}, v.Redirect(http.StatusSeeOther, listURL(query))
	}
	data := listData{Query: query, Selects: choices(query), Kept: map[string]string{}}
	for _, name := range []string{"action", "parent", "policy", "exception", "approval"} {
		if query.Has(name) {
			data.Kept[name] = query.Get(name)
		}
	}
	filterQuery := maps.Clone(query)
	switch query.Get("kind") {
	case "":
		filterQuery.Set("kind", audit.KindDecision)
	case anyKind:
		filterQuery.Del("kind")
	}
	filter, err := audit.ParseFilter(filterQuery, c.Now())
	if err != nil {
		data.FilterError = err.Error()
	} else if err := data.fetch(v, filter); err != nil {
		return page{}, err
	}
	return page{Template: "list", Title: "Decisions", Section: "records", Data: data}, nil
}

func listURL(query url.Values) string {
	return (&url.URL{Path: root + "/records", RawQuery: query.Encode()}).String()
}

// fetch leaves out the pool's warm starts, which would be every other row, unless the filter might be meant to find them.
func (d *listData) fetch(v pageRequest, filter audit.Filter) error {
	d.HidesWarm = filter.Kind == audit.KindDecision && filter.Principal == "" && filter.Action == "" && filter.Door == "" &&
		filter.Status == "" && filter.Rule == "" && filter.Exception == ""
	for range maxFetches {
		found, err := v.view.List(v.Request().Context(), filter)
		if err != nil {
			return err
		}
		d.Records = append(d.Records, slices.DeleteFunc(found.Records, func(r audit.Record) bool {
			return d.HidesWarm && r.Leaf.Action == policies.ActionWarm && r.Leaf.Verdict == audit.VerdictAllow
		})...)
		if filter.Cursor = found.Next; found.Next == "" || len(d.Records) >= audit.DefaultLimit/2 {
			break
		}
	}
	if filter.Cursor != "" {
		next := maps.Clone(d.Query)
		next.Set("cursor", filter.Cursor)
		d.Next = listURL(next)
	}
	return nil
}
