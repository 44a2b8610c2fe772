package console

import (
	"encoding/json"
	"errors"
	"net/url"
	"strconv"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/policies"
)

const actionActivate = "activate"

// activeRules describes the rules of the latest revision that was put in force.
func (c *console) activeRules(v pageRequest) (map[string]policies.Rule, error) {
	last, err := v.view.List(v.Request().Context(), audit.Filter{Kind: audit.KindPolicy, Action: actionActivate, Limit: 1})
	if err != nil || len(last.Records) == 0 {
		return nil, err
	}
	return c.rulesOf(v, last.Records[0].Leaf.Policy)
}

// rulesOf is for what is shown of a revision in passing: its rules' ids and titles. That is not recorded as a read of it.
func (c *console) rulesOf(v pageRequest, digest string) (map[string]policies.Rule, error) {
	if rules, ok := c.rules.Get(digest); ok {
		return rules, nil
	}
	stored, err := c.Log.Ledger.Revision(v.Request().Context(), digest)
	if err != nil {
		return nil, err
	}
	files, err := policies.Sources(stored)
	if err != nil {
		return nil, err
	}
	rules := policies.Rules(files)
	c.rules.Add(digest, rules)
	return rules, nil
}

type revisionsData struct {
	Events []policyEvent
	// Reloads counts the times, left out of Events, that the policy in force was loaded again.
	Reloads int
	Next    string
}

type policyEvent struct {
	audit.Leaf
	// Rules is empty for the first revision, and for one that changed only settings or helpers.
	Rules []ruleChange
	First bool
}

// revisionsPerPage bounds the revisions that one page compares, and maxPolicyRecords the reloads that it passes over.
const revisionsPerPage, maxPolicyRecords = 20, 1000

func (c *console) revisions(v pageRequest) (page, error) {
	found, err := v.view.List(v.Request().Context(), audit.Filter{Kind: audit.KindPolicy, Cursor: v.QueryParam("cursor"), Limit: maxPolicyRecords})
	if err != nil {
		return page{}, err
	}
	data := revisionsData{Next: found.Next}
	for _, record := range found.Records {
		if len(data.Events) == revisionsPerPage {
			data.Next = strconv.FormatInt(record.Index+1, 10)
			break
		}
		event, reload, err := c.describe(v, record)
		if err != nil {
			return page{}, err
		}
		if reload {
			data.Reloads++
		} else {
			data.Events = append(data.Events, event)
		}
	}
	return page{Template: "revisions", Title: "Policy revisions", Section: "policies", Data: data}, nil
}

// describe also reports whether a record only loaded again what was there, as a gateway does when it starts.
func (c *console) describe(v pageRequest, record audit.Record) (event policyEvent, reload bool, err error) {
	if event.Leaf = record.Leaf; record.Leaf.Action != actionActivate {
		return event, false, nil
	}
	before, err := activeBefore(v, record)
	if event.First = before == ""; err != nil || event.First || before == record.Leaf.Policy {
		return event, !event.First, err
	}
	event.Rules, err = c.changedRules(v, before, record.Leaf.Policy)
	return event, false, err
}

// activeBefore returns the revision that was in force before a record; empty if there was none.
func activeBefore(v pageRequest, record audit.Record) (string, error) {
	before, err := v.view.List(v.Request().Context(), audit.Filter{Kind: audit.KindPolicy, Action: actionActivate, Cursor: strconv.FormatInt(record.Index, 10), Limit: 1})
	if err != nil || len(before.Records) == 0 {
		return "", err
	}
	return before.Records[0].Leaf.Policy, nil
}

type revisionData struct {
	Digest string
	// Loaded is the record that put it in force or in shadow, and Source what that says of where it came from.
	Loaded audit.Leaf
	Source struct {
		From         string
		Owners       []string
		Commit       string `json:"git_commit"`
		BundleKey    string `json:"bundle_key"`
		BundleSerial int64  `json:"bundle_serial"`
	}
	// Before is the revision that was active before this one; empty for the first.
	Before  string
	Rules   []ruleChange
	Changes []fileChange
	Files   map[string]string
}

// revision shows a revision beside the one that was active before it was loaded: by the
// record that the query's "at" names, and else the first time.
func (c *console) revision(v pageRequest) (page, error) {
	digest, err := url.PathUnescape(v.Param("digest"))
	if err != nil {
		return page{}, ledger.ErrNotFound
	}
	data := revisionData{Digest: digest}
	if data.Files, err = sources(v, digest); err != nil {
		return page{}, err
	}
	ctx := v.Request().Context()
	first, err := v.view.List(ctx, audit.Filter{Kind: audit.KindPolicy, Policy: digest, ID: v.QueryParam("at"), Oldest: true, Limit: 1})
	if err != nil || len(first.Records) == 0 {
		return page{}, errors.Join(err, ledger.ErrNotFound)
	}
	loaded, err := v.view.Read(ctx, first.Records[0].Leaf.ID)
	if err != nil {
		return page{}, err
	}
	data.Loaded = loaded.Leaf
	_ = json.Unmarshal(loaded.Payloads[audit.PayloadDetail], &data.Source) // an older record says less
	if data.Before, err = activeBefore(v, loaded); err == nil && data.Before != "" {
		err = c.compare(v, &data)
	}
	return page{Template: "revision", Title: "Policy revision", Section: "policies", Data: data}, err
}

func (c *console) compare(v pageRequest, data *revisionData) error {
	earlier, err := sources(v, data.Before)
	if err != nil {
		return err
	}
	data.Changes = changedFiles(earlier, data.Files)
	if data.Rules, err = c.changedRules(v, data.Before, data.Digest); err != nil {
		return err
	}
	for i := range data.Rules {
		if err := data.Rules[i].count(v, data.Before, data.Digest); err != nil {
			return err
		}
	}
	return nil
}

func sources(v pageRequest, digest string) (map[string]string, error) {
	stored, err := v.view.Revision(v.Request().Context(), digest)
	if err != nil {
		return nil, err
	}
	return policies.Sources(stored)
}
