package ledger

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/tree"
)

// Stream calls fn for every record, in order and with its payloads, and returns the checkpoint that covers them.
func (r *Reader) Stream(ctx context.Context, progress audit.Progress, fn func(audit.Record) error) ([]byte, error) {
	h, _, err := r.stream(ctx, progress, func(_ store.Row, record audit.Record) error { return fn(record) })
	return h.Checkpoint, err
}

// stream holds no transaction, so payloads may be erased while it runs. It
// then reads on until it has the erasure record that explains them.
func (r *Reader) stream(ctx context.Context, progress audit.Progress, fn func(store.Row, audit.Record) error) (h store.Head, unfinished []string, err error) {
	for again := true; again; {
		from, sawErased := h.Size, false
		if h, unfinished, err = r.db.Unfinished(ctx); err != nil {
			return h, nil, err
		}
		err = scanRows(ctx, r.db.Queries, from, h.Size, true, func(row store.Row) error {
			record, err := r.decode(row)
			if err != nil {
				return err
			}
			sawErased = sawErased || record.Erased
			progress.Report(row.Seq+1, h.Size)
			return fn(row, record)
		})
		if again = false; err == nil && sawErased {
			_, again, err = r.first(ctx, audit.Filter{Kind: audit.KindErasure, Oldest: true, Cursor: strconv.FormatInt(h.Size, 10)}, false)
		}
	}
	return h, unfinished, err
}

// Verify checks every record, payload and signature, and also all that is stored
// beside the leaves, since an edit there could hide a record from a search.
func (r *Reader) Verify(ctx context.Context, trust audit.Trust, progress audit.Progress) (audit.Report, error) {
	cosigned, err := r.Cosigned(ctx)
	if err != nil {
		return audit.Report{}, err
	}
	v, err := audit.NewVerifier(trust, slices.Collect(maps.Values(cosigned))...)
	if err != nil {
		return audit.Report{}, err
	}
	derived := derivedCheck{db: r.db.Queries, open: newBlock(0), running: map[string]bool{}, salt: NewID()}
	derived.tags = tagCheck{db: r.db.Queries, want: map[int64][]byte{}}
	// A mismatch in the derived data is reported last, since an edited record also causes one.
	var mismatch error
	h, unfinished, err := r.stream(ctx, progress, func(row store.Row, record audit.Record) error {
		if mismatch == nil {
			mismatch = cmp.Or(derived.tags.add(record), derived.add(ctx, row, &record.Leaf))
		}
		return v.Add(record)
	})
	if err != nil {
		return audit.Report{}, err
	}
	report, err := v.Finish(h.Checkpoint)
	if err = cmp.Or(err, mismatch); err == nil {
		err = derived.finish(ctx, unfinished)
	}
	if err != nil {
		return audit.Report{}, err
	}
	return report, nil
}

// derivedCheck works out from the leaves what the other columns and tables must hold.
type derivedCheck struct {
	db      store.Queries
	edge    tree.Edge
	open    *block
	running map[string]bool
	tags    tagCheck
	// postings is the XOR of the hashes of the index's rows, which come in another order than the records.
	postings [sha256.Size]byte
	salt     string
}

func (d *derivedCheck) add(ctx context.Context, row store.Row, leaf *audit.Leaf) error {
	if !bytes.Equal(d.edge.Append(tlog.Hash(row.Hashes)), row.Hashes) {
		return damaged(row.Seq, errors.New("the tree's hashes stored with it are wrong"))
	}
	if leaf.Executes {
		d.running[leaf.ID] = true
	} else if leaf.Kind == audit.KindOutcome {
		delete(d.running, leaf.Parent)
	}
	if d.open.add(leaf, leafTerms(leaf)); len(d.open.times) < blockSize {
		return nil
	}
	want, postings := d.open.stored()
	got, err := d.db.Block(ctx, want.Number)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if got.Earliest != want.Earliest || got.Latest != want.Latest || !bytes.Equal(got.Summary, want.Summary) {
		return fmt.Errorf("%w from %d on", errIndex, want.Number*blockSize)
	}
	for _, p := range postings {
		d.xorPosting(p)
	}
	if err := d.checkLookups(ctx); err != nil {
		return err
	}
	d.open = newBlock(want.Number + 1)
	return nil
}

// xorPosting salts the hash, so that nobody can prepare rows whose hashes cancel out.
func (d *derivedCheck) xorPosting(p store.Posting) {
	sum := sha256.Sum256(append(binary.AppendVarint(appendField([]byte(d.salt), p.Term), p.Block), p.Bits...))
	subtle.XORBytes(d.postings[:], d.postings[:], sum[:])
}

// checkLookups checks that the records of the open block are found by their ids and their tags.
func (d *derivedCheck) checkLookups(ctx context.Context) error {
	if err := d.tags.compare(ctx, d.open.end()); err != nil {
		return err
	}
	found, err := d.db.CountReachableByID(ctx, d.open.number*blockSize, d.open.end())
	if err == nil && found != int64(len(d.open.times)) {
		return fmt.Errorf("%w: a record before %d cannot be found by its id", errIndex, d.open.end())
	}
	return err
}

func (d *derivedCheck) finish(ctx context.Context, unfinished []string) error {
	if err := d.checkLookups(ctx); err != nil {
		return err
	}
	if before, err := d.db.Rows(ctx, math.MinInt64, 0, false); err != nil {
		return err
	} else if len(before) > 0 {
		return damaged(before[0].Seq, errors.New("it is outside the tree"))
	}
	for after := (*store.Posting)(nil); ; {
		page, err := d.db.PostingsAfter(ctx, after)
		if err != nil {
			return err
		}
		if len(page) == 0 {
			break
		}
		for _, p := range page {
			if p.Block < d.open.number {
				d.xorPosting(p)
			}
		}
		after = &page[len(page)-1]
	}
	if d.postings != [sha256.Size]byte{} {
		return errIndex
	}
	if !slices.Equal(slices.Sorted(maps.Keys(d.running)), slices.Sorted(slices.Values(unfinished))) {
		return fmt.Errorf("%w: the list of unfinished decisions does not match the records", audit.ErrInvalid)
	}
	return nil
}

// VerifyFolder is [Reader.Verify] for a folder. It also checks the database against the
// folder's public key and saved checkpoint. Those catch a swapped database, but whoever could
// swap it could change them too, so the report does not count them as trusted.
func VerifyFolder(ctx context.Context, dir, url string, given audit.Trust, progress audit.Progress) (audit.Report, error) {
	trust, err := folderTrust(dir, given)
	if err != nil {
		return audit.Report{}, err
	}
	reader, err := InspectFolder(ctx, dir, url)
	if err != nil {
		return audit.Report{}, err
	}
	defer reader.Close()
	report, err := reader.Verify(ctx, trust, progress)
	if err != nil {
		return audit.Report{}, err
	}
	report.KeyTrusted, report.Witnessed = given.Key != nil, given.Witnessed()
	return report, nil
}

// folderTrust adds the folder's checkpoint, and its key if none was given.
func folderTrust(dir string, trust audit.Trust) (audit.Trust, error) {
	if trust.Key == nil {
		key, found, err := readOptional(filepath.Join(dir, PublicKeyFile), audit.ParseKey)
		if err != nil {
			return trust, err
		} else if found {
			trust.Key = &key
		}
	}
	anchor, found, err := readOptional(filepath.Join(dir, anchorFile), audit.ParseCheckpoint)
	if found {
		trust.Checkpoints = append(slices.Clone(trust.Checkpoints), anchor)
	}
	return trust, err
}
