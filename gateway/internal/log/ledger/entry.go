package ledger

import (
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// The limits of one record.
const (
	// MaxPayloadBytes bounds the payloads of one record together. What can be larger is split into chunks.
	MaxPayloadBytes = 32 << 20
	maxLeafBytes    = 64 << 10
)

// ErrTooLarge means that an entry is over a limit. Nothing was recorded.
var ErrTooLarge = errors.New("too large for the audit log")

// Entry is a record to append. Append fills in the leaf's version and commitments,
// and its id and time if they are empty. Nil payloads are left out.
type Entry struct {
	Leaf     audit.Leaf
	Payloads map[string][]byte
	// IdempotencyKey, if set, commits with the record. A later entry with the same key gets [ErrDuplicateKey].
	IdempotencyKey []byte
	// Charges commit with the record, or not at all.
	Charges []Charge
	// Changes commit with the record, or refuse it.
	Changes []Change
	// Chunks are committed together with the record, before it.
	Chunks []Entry
	// UseReserve lets a record use the disk space reserved for outcomes. It is for the output of runs in progress.
	UseReserve bool
	// MayWait lets a record that holds up no caller wait a moment for another's commit, which saves a sync and a signature.
	MayWait bool
}

// Change is a write to another table, which depends on what that table holds when the record commits.
type Change struct {
	// Holds reports whether the change can still be made. If not, the entry gets [ErrConflict].
	Holds func(*store.Tx) (bool, error)
	Apply func(*store.Tx) error
}

// ErrConflict comes with [ErrUnavailable] when an entry lost a race with another, so that deciding again may succeed.
var ErrConflict = errors.New("another request came first")

// NewID returns an id of 28 characters that sorts by time and has 80 random bits.
func NewID() string {
	var id [17]byte
	binary.BigEndian.PutUint64(id[:], uint64(time.Now().UnixMicro())<<8)
	_, _ = rand.Read(id[7:]) // it never fails
	return idEncoding.EncodeToString(id[:])
}

var idEncoding = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

// Outcome returns the leaf that says how a decision's action ended. It repeats
// the fields by which decisions with a given status are searched for.
func Outcome(decision audit.Leaf, status string) audit.Leaf {
	return audit.Leaf{
		Kind: audit.KindOutcome, Parent: decision.ID, Status: status,
		Principal: decision.Principal, Door: decision.Door, Action: decision.Action, Image: decision.Image,
	}
}

// Detail returns the payloads of a record whose only payload is v, as JSON.
func Detail(v any) (map[string][]byte, error) {
	detail, err := json.Marshal(v)
	return map[string][]byte{audit.PayloadDetail: detail}, err
}

// textDetail is [Detail] for an object with one string member.
func textDetail(name, text string) map[string][]byte {
	payloads, _ := Detail(map[string]string{name: text}) // strings always encode
	return payloads
}

// prepared is an entry with all the work done that needs no lock.
type prepared struct {
	leaf           audit.Leaf
	row            store.Row
	hash           tlog.Hash
	terms          []string
	tags           []byte
	idempotencyKey []byte
	charges        []Charge
	changes        []Change
	// useReserve says that a nearly full disk does not refuse it.
	useReserve bool
	// refused is set by the writer when it leaves this entry out of a commit.
	refused error
}

// rowOverhead is about what a row costs in the database beside its columns.
const rowOverhead = 100

func (p *prepared) storedBytes() int {
	return len(p.row.ID) + len(p.row.Secret) + len(p.row.Hashes) + len(p.row.Leaf) + len(p.row.Body) + rowOverhead + 3*len(p.tags)
}

func (l *Ledger) prepare(e Entry) (p *prepared, err error) {
	p = &prepared{leaf: e.Leaf, idempotencyKey: e.IdempotencyKey, charges: e.Charges, changes: e.Changes}
	leaf := &p.leaf
	if leaf.Kind == "" {
		return nil, errors.New("a record needs a kind")
	}
	// JSON would replace invalid bytes in the leaf, which would then disagree with what is stored beside it.
	if !utf8.ValidString(leaf.ID) || slices.ContainsFunc(slices.Collect(maps.Keys(e.Payloads)), func(name string) bool { return !utf8.ValidString(name) }) {
		return nil, errors.New("a record's id and the names of its payloads must be UTF-8")
	}
	if leaf.ID == "" {
		leaf.ID = NewID()
	}
	if leaf.Time.IsZero() {
		leaf.Time = l.now()
	}
	leaf.Version, leaf.Time = audit.LeafVersion, leaf.Time.UTC().Truncate(time.Microsecond)
	if err := l.sealPayloads(p, e.Payloads); err != nil {
		return nil, err
	}
	if p.row.Leaf, err = json.Marshal(leaf); err != nil {
		return nil, err
	}
	if len(p.row.Leaf) > maxLeafBytes {
		return nil, fmt.Errorf("%w: the leaf has %d bytes, and the limit is %d", ErrTooLarge, len(p.row.Leaf), maxLeafBytes)
	}
	p.row.ID, p.hash, p.terms = leaf.ID, tlog.RecordHash(p.row.Leaf), leafTerms(leaf)
	p.tags, err = tagDigests(e.Payloads)
	return p, err
}

func (l *Ledger) sealPayloads(p *prepared, given map[string][]byte) (err error) {
	payloads, total := make(map[string][]byte, len(given)), 0
	for name, payload := range given {
		if total += len(payload); total > MaxPayloadBytes {
			return fmt.Errorf("%w: the payloads of one record are limited to %d MiB together", ErrTooLarge, MaxPayloadBytes>>20)
		}
		if payload != nil {
			payloads[name] = payload
		}
	}
	p.leaf.Payloads, p.row.Secret = nil, []byte{}
	if len(payloads) == 0 {
		return nil
	}
	s := make(secret, secretSize)
	_, _ = rand.Read(s) // it never fails
	p.leaf.Payloads = make(map[string]string, len(payloads))
	for name, payload := range payloads {
		p.leaf.Payloads[name] = audit.Commit(s.salt(name), payload)
	}
	p.row.Secret = s
	p.row.Body, err = l.codec.seal(s, payloads)
	return err
}
