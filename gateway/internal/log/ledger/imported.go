package ledger

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// Imported is evidence that has verified, copied into a temporary database so that it can be read as any log is.
// Its records are numbered afresh, and it gives no proofs.
type Imported struct {
	*Reader
	Report audit.Report
	dir    string
	// indexes has each record's index in the log that it came from.
	indexes []int64
}

// saltPrefix names the stored payloads that hold an imported record's salts, which derive from a secret that evidence lacks.
const saltPrefix = "salt of "

// Import verifies evidence, and keeps it until Close.
func Import(ctx context.Context, evidence io.Reader, trust audit.Trust, progress audit.Progress) (_ *Imported, err error) {
	im := &Imported{}
	if im.dir, err = os.MkdirTemp("", "sallyport-evidence-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = im.Close() // the first error is the one to report
		}
	}()
	path := filepath.Join(im.dir, DatabaseFile)
	if err := store.Create(ctx, path); err != nil {
		return nil, err
	}
	if im.Reader, err = newReader(store.Open(ctx, path, nil)); err != nil {
		return nil, err
	}
	im.imported = true
	err = im.db.Write(func(tx *store.Tx) (err error) {
		if err := tx.Begin("evidence"); err != nil {
			return err
		}
		open := newBlock(0)
		im.Report, err = audit.ReadEvidence(evidence, trust, progress, func(record audit.Record) error {
			if open.add(&record.Leaf, leafTerms(&record.Leaf)); len(open.times) == blockSize {
				if err := tx.InsertBlock(open.stored()); err != nil {
					return err
				}
				open = newBlock(open.number + 1)
			}
			return errors.Join(ctx.Err(), im.insert(tx, record))
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	return im, nil
}

func (im *Imported) insert(tx *store.Tx, record audit.Record) (err error) {
	hash := tlog.RecordHash(record.Bytes)
	row := store.Row{Seq: int64(len(im.indexes)), ID: record.Leaf.ID, Secret: hash[:], Hashes: hash[:], Leaf: record.Bytes}
	im.indexes = append(im.indexes, record.Index)
	tags, err := tagDigests(record.Payloads)
	if err != nil {
		return damaged(record.Index, err)
	}
	if record.Leaf.Erasable() && len(record.Payloads) < len(record.Leaf.Payloads) {
		row.Secret, tags = make([]byte, secretSize), nil
	} else if len(record.Payloads) > 0 {
		stored := make(map[string][]byte, 2*len(record.Payloads))
		for name, payload := range record.Payloads {
			stored[name], stored[saltPrefix+name] = payload, record.Salts[name]
		}
		if row.Body, err = im.codec.seal(row.Secret, stored); err != nil {
			return err
		}
	}
	if added, err := tx.Insert(row); err != nil {
		return err
	} else if !added {
		return damaged(record.Index, errDuplicate)
	}
	return indexTags(tx, row.Seq, tags)
}

// takeSalts moves an imported record's salts out of its payloads.
func takeSalts(record *audit.Record) {
	for stored, salt := range record.Payloads {
		if name, isSalt := strings.CutPrefix(stored, saltPrefix); isSalt {
			record.Salts[name] = salt
			delete(record.Payloads, stored)
		}
	}
}

// Original returns a record with the index that it has in the log.
func (im *Imported) Original(record audit.Record) audit.Record {
	record.Index = im.indexes[record.Index]
	return record
}

// Close removes the copy.
func (im *Imported) Close() (err error) {
	if im.Reader != nil {
		err = im.Reader.Close()
	}
	return errors.Join(err, os.RemoveAll(im.dir))
}
