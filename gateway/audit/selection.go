package audit

import (
	"encoding/json"
	"maps"
	"slices"

	"golang.org/x/mod/sumdb/tlog"
)

// Selection says that evidence holds only some of a log's records. Each is proved, but not that there are no others.
type Selection struct {
	// Filter is what the exporter says that it asked for, as a URL's query. It is not signed.
	Filter string `json:"filter"`
	// Of is the size of the log. The verifier fills it in.
	Of int64 `json:"of,omitempty"`
}

// PreviewBytes is how much of the start of each stream an outcome holds itself. It is part of the format.
const PreviewBytes = 128 << 10

// skip passes over the records before end, which are not in a selection.
func (v *Verifier) skip(end int64, hashes [][]byte) error {
	from, subtrees := v.edge.Size(), make([]tlog.Hash, len(hashes))
	if v.report.Selection == nil || from == 0 {
		return invalid("record %d is missing", from)
	}
	for i, hash := range hashes {
		if len(hash) != tlog.HashSize {
			return invalid("a hash that stands for the records from %d is malformed", from)
		}
		subtrees[i] = tlog.Hash(hash)
	}
	if err := v.edge.Skip(end, subtrees); err != nil {
		return invalid("from record %d: %v", from, err)
	}
	if v.next < len(v.earlier) && v.earlier[v.next].Size < end {
		return invalid("this selection has no proof for the checkpoint of %d records; export it again with that --checkpoint", v.earlier[v.next].Size)
	}
	return v.compareEarlier()
}

// mayWithhold reports whether a selection may lack a payload of a record that it has only to support others.
func mayWithhold(r Record) bool {
	switch r.Leaf.Kind {
	case KindKey, KindErasure:
		return true
	case KindPolicy:
		return r.Payloads[PayloadRevision] != nil
	}
	return false
}

// streamEnds has, for each decision that awaits its outcome, how far the chunks of each payload reach.
// A selection could otherwise leave out a chunk, and so a piece of the output.
type streamEnds map[string]map[string]int64

// erasedStream marks a payload whose length is no longer known.
const erasedStream = -1

func (s streamEnds) add(r Record) error {
	ends := s[r.Leaf.Parent]
	switch r.Leaf.Kind {
	case KindChunk:
		if ends == nil {
			ends = map[string]int64{}
			s[r.Leaf.Parent] = ends
		}
		for name := range r.Leaf.Payloads {
			switch data, kept := r.Payloads[name]; {
			case !kept || ends[name] == erasedStream:
				ends[name] = erasedStream
			case r.Leaf.Offset > ends[name]:
				return invalid("a piece of %q before record %d is missing", name, r.Index)
			default:
				ends[name] = max(ends[name], r.Leaf.Offset+int64(len(data)))
			}
		}
	case KindOutcome:
		delete(s, r.Leaf.Parent)
		if r.Leaf.Version > 1 {
			return checkSizes(r, ends)
		}
	}
	return nil
}

// checkSizes compares the sizes that an outcome gives its streams with the chunks that came before it.
func checkSizes(outcome Record, ends map[string]int64) error {
	for _, holder := range slices.Sorted(maps.Keys(outcome.Payloads)) {
		var members map[string]json.RawMessage
		if holder != PayloadOutput && holder != PayloadDetail || json.Unmarshal(outcome.Payloads[holder], &members) != nil {
			continue
		}
		for _, name := range ChunkedPayloads() {
			var size int64
			if json.Unmarshal(members[name+"_bytes"], &size) != nil || ends[name] == erasedStream || name == PayloadUpload && slices.Contains(outcome.Leaf.Partial, PartialUpload) {
				continue
			}
			if _, inline := members[name]; ends[name] < size && (!inline || size > PreviewBytes) {
				return invalid("outcome %d has %d bytes of %q, and the pieces before it have %d", outcome.Index, size, name, ends[name])
			}
		}
	}
	return nil
}
