package console

import (
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/policies"
)

func (c *console) revisions(v pageRequest) (page, error) {
	found, err := v.view.List(v.Request().Context(), audit.Filter{Kind: audit.KindPolicy, Cursor: v.QueryParam("cursor")})
	return page{Template: "revisions", Title: "Policy revisions", Section: "policies", Data: found}, err
}

type revisionData struct {
	Digest string
	// Before is the revision that was active before this one; empty for the first.
	Before  string
	Changes []change
	Files   map[string]string
}

type change struct {
	Name  string
	Lines []diffLine
}

type diffLine struct{ Class, Text string }

// revision shows a revision beside the one that was active before it was loaded: at the time of the
// record that the query's "at" names, and else the first time.
func (c *console) revision(v pageRequest) (page, error) {
	digest, err := url.PathUnescape(v.Param("digest"))
	if err != nil {
		return page{}, err
	}
	files, err := sources(v, digest)
	if err != nil {
		return page{}, err
	}
	data := revisionData{Digest: digest, Files: files}
	if data.Before, err = predecessor(v, digest); err == nil && data.Before != "" {
		var earlier map[string]string
		earlier, err = sources(v, data.Before)
		data.Changes = compare(earlier, files)
	}
	return page{Template: "revision", Title: "Policy revision", Section: "policies", Data: data}, err
}

func sources(v pageRequest, digest string) (map[string]string, error) {
	stored, err := v.view.Revision(v.Request().Context(), digest)
	if err != nil {
		return nil, err
	}
	return policies.Sources(stored)
}

func predecessor(v pageRequest, digest string) (string, error) {
	ctx := v.Request().Context()
	var loaded audit.Record
	if at := v.QueryParam("at"); at != "" {
		var err error
		if loaded, err = v.view.Lookup(ctx, at); err != nil {
			return "", err
		}
	} else {
		first, err := v.view.List(ctx, audit.Filter{Kind: audit.KindPolicy, Policy: digest, Oldest: true, Limit: 1})
		if err != nil || len(first.Records) == 0 {
			return "", err
		}
		loaded = first.Records[0]
	}
	before, err := v.view.List(ctx, audit.Filter{Kind: audit.KindPolicy, Action: "activate", Until: loaded.Leaf.Time, Limit: 1})
	if err != nil || len(before.Records) == 0 {
		return "", err
	}
	return before.Records[0].Leaf.Policy, nil
}

func compare(before, after map[string]string) (changes []change) {
	all := maps.Clone(after)
	maps.Copy(all, before)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		unified := string(diff.Diff("before", []byte(before[name]), "after", []byte(after[name])))
		if unified == "" {
			continue
		}
		changed := change{Name: name}
		const headerLines = 3
		for _, line := range strings.Split(strings.TrimSuffix(unified, "\n"), "\n")[headerLines:] {
			changed.Lines = append(changed.Lines, diffLine{map[byte]string{'+': "added", '-': "removed", '@': "place"}[line[0]], line})
		}
		changes = append(changes, changed)
	}
	return changes
}
