package console

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/policies"
)

const (
	timelineRecords = 200
	// maxShownChangesBytes is some hundreds of changes.
	maxShownChangesBytes = 64 << 10
)

// timeline is what was done in one sandbox or under some tags, oldest first.
type timeline struct {
	Sandbox string
	Tags    audit.Tags
	Events  []audit.Record
	// Disks has the files that changed in each sandbox among the events whose disk is gone.
	Disks                       []diskChanges
	NextURL, FirstURL, Evidence string
	Damage                      string
	SummariesWithheld           bool
}

type diskChanges struct {
	// Record holds the list, which is longer than Changes if More is set.
	Sandbox, Record string
	Changes         []client.Change
	More            bool
}

func (c *console) timeline(v pageRequest) (page, error) {
	query := v.Request().URL.Query()
	f, err := audit.ParseFilter(url.Values{"tag": query["tag"], "parent": query["sandbox"], "cursor": query["cursor"]}, c.Now())
	if err == nil && (f.Parent == "") == (len(f.Tags) == 0) {
		err = &audit.FilterError{Name: "timeline", Problem: "is that of one sandbox, or of a tag"}
	}
	if err != nil {
		return page{}, err
	}
	data, err := loadTimeline(v, f)
	return page{Template: "timeline", Title: "Timeline", Section: "records", Data: data}, err
}

// loadTimeline takes a filter with a parent or with tags, and perhaps a cursor.
func loadTimeline(v pageRequest, f audit.Filter) (t timeline, err error) {
	t.Sandbox, t.Tags = f.Parent, f.Tags
	if v.view.MayExport() {
		t.Evidence = exportURL("evidence", audit.Filter{ID: f.Parent, Tags: f.Tags})
	}
	f.Oldest, f.Limit = true, timelineRecords
	found, damage, err := listWithSummaries(v, f)
	if err != nil {
		return t, err
	}
	t.Damage, t.SummariesWithheld = damage, found.SummariesWithheld
	query := url.Values{"sandbox": {f.Parent}, "tag": f.Tags.Pairs()}
	if found.Next != "" {
		t.NextURL = pageURL("/timeline", with(query, "cursor", found.Next))
	}
	if f.Cursor != "" {
		t.FirstURL = pageURL("/timeline", withoutEmpty(query))
	}
	// Who has read the records since is no part of what happened.
	t.Events = slices.DeleteFunc(found.Records, func(r audit.Record) bool { return r.Leaf.Kind == audit.KindAccess })
	if err := t.addAnswers(v); err != nil || t.SummariesWithheld || t.Damage != "" {
		return t, err
	}
	return t, t.addDisks(v)
}

// addAnswers puts each person's answer among the events. Its parent is the decision that asked, and it has no tags.
func (t *timeline) addAnswers(v pageRequest) error {
	for _, event := range slices.Clone(t.Events) {
		if !event.Leaf.Asked || event.Leaf.Approval != event.Leaf.ID {
			continue
		}
		answers, err := v.view.List(v.Request().Context(), audit.Filter{Kind: audit.KindApproval, Parent: event.Leaf.ID})
		if err != nil {
			return err
		}
		t.Events = append(t.Events, answers.Records...)
	}
	slices.SortFunc(t.Events, func(a, b audit.Record) int { return cmp.Compare(a.Index, b.Index) })
	return nil
}

func (t *timeline) addDisks(v pageRequest) error {
	var sandboxes []string
	if t.Sandbox != "" {
		sandboxes = append(sandboxes, t.Sandbox)
	}
	for _, event := range t.Events {
		if event.Leaf.Action == policies.ActionCreate && event.Leaf.Executes && event.Leaf.Parent == "" {
			sandboxes = append(sandboxes, event.Leaf.ID)
		}
	}
	for _, id := range sandboxes {
		disk, err := lastChanges(v, id)
		if err != nil {
			return err
		}
		if disk.Record != "" {
			t.Disks = append(t.Disks, disk)
		}
	}
	return nil
}

// lastChanges finds the list that was recorded when a sandbox's disk was removed: with its last container, or later by itself.
func lastChanges(v pageRequest, sandbox string) (diskChanges, error) {
	ctx, holders := v.Request().Context(), []string{}
	if !v.view.MayReadContent() {
		return diskChanges{}, nil
	}
	for _, f := range []audit.Filter{{Kind: audit.KindDisk}, {Kind: audit.KindDecision, Action: policies.ActionCreate, Verdict: audit.VerdictAllow}} {
		f.Parent, f.Limit = sandbox, 1
		found, err := v.view.List(ctx, f)
		if err != nil {
			return diskChanges{}, err
		}
		for _, record := range found.Records {
			holders = append(holders, record.Leaf.ID)
		}
	}
	for _, id := range append(holders, sandbox) {
		if streams, err := v.view.Streams(ctx, id); err != nil {
			return diskChanges{}, err
		} else if slices.Contains(streams, audit.PayloadChanges) {
			return readChanges(v, sandbox, id)
		}
	}
	return diskChanges{}, nil
}

func readChanges(v pageRequest, sandbox, id string) (diskChanges, error) {
	disk, enough := diskChanges{Sandbox: sandbox, Record: id}, errors.New("enough")
	var lines []byte
	err := v.view.WritePayload(v.Request().Context(), iofunc.Writer(func(p []byte) (int, error) {
		if lines = append(lines, p...); len(lines) > maxShownChangesBytes {
			return len(p), enough
		}
		return len(p), nil
	}), id, audit.PayloadChanges)
	if disk.More = errors.Is(err, enough); errors.Is(err, ledger.ErrErased) || errors.Is(err, access.ErrForbidden) {
		return diskChanges{}, nil
	} else if err != nil && !disk.More {
		return disk, err
	}
	for line := range bytes.Lines(lines[:min(len(lines), maxShownChangesBytes)]) {
		var change client.Change
		if json.Unmarshal(line, &change) != nil || change.Kind == "" {
			disk.More = true // it was cut, here or when it was recorded
			break
		}
		change.Path = string(decoded(change.Path, change.Encoding))
		disk.Changes = append(disk.Changes, change)
	}
	return disk, nil
}

// stepName says in a word or two what an event was.
func stepName(r audit.Record) string {
	switch l := r.Leaf; {
	case l.Kind == audit.KindSandbox:
		return "admin's " + l.Action
	case l.Kind != audit.KindDecision:
		return cmp.Or(map[string]string{audit.KindOutcome: "end", audit.KindDisk: "disk removed"}[l.Kind], l.Kind)
	case l.Action == policies.ActionCreate && l.Parent != "":
		return "resume"
	case (l.Action == policies.ActionPut || l.Action == policies.ActionGet) && (r.Summary == nil || !strings.HasPrefix(r.Summary.Command, "/")):
		return "files" // its command begins with an operation, such as delete
	}
	return cmp.Or(map[string]string{
		policies.ActionCreate: "sandbox", policies.ActionExec: "command", policies.ActionStart: "command", policies.ActionPut: "upload", policies.ActionGet: "download",
		policies.ActionConnect: "connection", policies.ActionForward: "port", policies.ActionRenew: "renewal",
	}[r.Leaf.Action], r.Leaf.Action)
}
