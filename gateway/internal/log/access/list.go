package access

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
)

// List returns a page of records without their payloads. Each decision that was acted on has the status of its outcome.
// A search for text is recorded before it reads, and summaries before they are returned.
func (v View) List(ctx context.Context, f audit.Filter) (audit.Page, error) {
	f, kinds, err := v.narrow(f)
	if err == nil && f.Contains != "" {
		err = v.recordScan(ctx, audit.Leaf{Action: audit.ActionSearch}, detail{}, f)
	}
	if err != nil {
		return audit.Page{}, err
	}
	page, err := v.log.Ledger.ListKinds(ctx, f, kinds)
	if err == nil {
		err = v.log.Ledger.AddOutcomes(ctx, page.Records)
	}
	if err != nil || !f.Summaries || !v.MayReadContent() {
		return page, err
	}
	summarised := slices.Clone(page.Records)
	found, err := v.log.Ledger.AddSummaries(ctx, summarised)
	if err == nil && found && f.Contains == "" {
		err = v.recordScan(ctx, audit.Leaf{Action: audit.ActionList}, detail{}, f)
	}
	if page.SummariesWithheld = errors.Is(err, ledger.ErrUnavailable); page.SummariesWithheld {
		return page, nil
	} else if err != nil {
		return audit.Page{}, err
	}
	page.Records = summarised
	return page, nil
}

// Count returns how many records [View.List] would give on all its pages; see [ledger.Reader.Count]. It records nothing.
func (v View) Count(ctx context.Context, f audit.Filter) (n int64, exact bool, err error) {
	f, kinds, err := v.narrow(f)
	if err != nil {
		return 0, false, err
	}
	return v.log.Ledger.Count(ctx, f, kinds)
}

// MayReadContent reports whether the caller may read the commands, code, files and tags of the decisions that it sees.
func (v View) MayReadContent() bool { return v.mayRead(audit.KindDecision, audit.PayloadCode) }

// MayExport reports whether the caller's role allows [View.Export].
func (v View) MayExport() bool { return v.permissions.export }

// narrow limits a filter to what the caller may see. kinds is nil for all.
func (v View) narrow(f audit.Filter) (_ audit.Filter, kinds []string, err error) {
	if err := requireRole(v.permissions.everything || v.permissions.payloads != nil, "agent, "+readerRoles); err != nil {
		return f, nil, err
	}
	// Which records match would tell what they hold.
	if (f.Contains != "" || len(f.Tags) > 0) && !v.MayReadContent() {
		return f, nil, fmt.Errorf("%w: it cannot read tags, code or output, so it cannot search by them", ErrForbidden)
	}
	if !v.permissions.everything {
		kinds = slices.AppendSeq([]string{}, maps.Keys(v.permissions.payloads))
		if f.Kind != "" && !slices.Contains(kinds, f.Kind) {
			return f, nil, fmt.Errorf("%w: it cannot list records of the kind %.32q", ErrForbidden, f.Kind)
		}
	}
	if v.permissions.ownOnly {
		if v.who.Name == "" || f.Principal != "" && f.Principal != v.who.Name {
			return f, nil, fmt.Errorf("%w: an agent lists only its own records", ErrForbidden)
		}
		f.Principal = v.who.Name
	}
	return f, kinds, nil
}
