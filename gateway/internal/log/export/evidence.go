package export

import (
	"context"
	"io"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/predicate"
)

// CheckQuery refuses evidence with a blank filter, as from a variable that is not set.
// Elsewhere that is no filter, and here it would put everyone's records in a file that is meant for an outsider.
func CheckQuery(format string, query url.Values) error {
	if !strings.EqualFold(format, Evidence) {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if slices.ContainsFunc(query[name], func(value string) bool { return strings.TrimSpace(value) == "" }) {
			return &audit.FilterError{Name: name, Problem: "is empty; give it a value, or leave it out"}
		}
	}
	return nil
}

func (j Job) writeEvidence(ctx context.Context, out io.Writer, log *ledger.Reader, size int64, progress audit.Progress) error {
	// These are read before the checkpoint that ends the file, so that it covers them.
	kept, err := log.Cosigned(ctx)
	if err != nil {
		return err
	}
	cosigned := slices.Collect(maps.Values(kept))
	if j.filter.Selects() {
		return j.writeSelection(ctx, out, log, cosigned, progress)
	}
	evidence, err := audit.NewEvidenceWriter(out, size, cosigned...)
	if err != nil {
		return err
	}
	checkpoint, err := log.Stream(ctx, progress, evidence.Add)
	if err != nil {
		return err
	}
	return evidence.Finish(checkpoint)
}

func (j Job) writeSelection(ctx context.Context, out io.Writer, log *ledger.Reader, cosigned []audit.Checkpoint, progress audit.Progress) error {
	asked := j.filter
	asked.Oldest, asked.CheckpointSizes = false, nil
	selection, err := log.Select(ctx, j.filter, predicate.Digests)
	if err != nil {
		return err
	}
	size, done, stops := selection.Size(), int64(0), slices.Clone(j.filter.CheckpointSizes)
	for _, c := range cosigned {
		stops = append(stops, c.Size)
	}
	evidence, err := audit.NewSelectionWriter(out, asked, size, cosigned...)
	if err != nil {
		return err
	}
	checkpoint, err := selection.Stream(ctx, stops, func(record audit.Record) error {
		done++
		progress.Report(done, size)
		return evidence.Add(record)
	}, evidence.Skip)
	if err != nil {
		return err
	}
	return evidence.Finish(checkpoint)
}
