package summary

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
)

// excerptMargin is how many bytes an excerpt has on each side of the text.
const excerptMargin = 40

// Search looks for exact text in decisions, each of which is followed by its chunks in order and by its outcome.
type Search struct {
	text []byte
	// plain are the pieces of text that are the same in JSON and lie within one argument. Most
	// payloads lack one of them, and so need no decoding.
	plain [][]byte
	// ends holds the last bytes of each stream so far, since the text may lie across two chunks.
	ends map[stream]streamEnd
}

type stream struct{ decision, name string }

type streamEnd struct {
	last []byte
	size int64
}

// NewSearch needs text that is not empty.
func NewSearch(text string) *Search {
	s := &Search{text: []byte(text), ends: map[stream]streamEnd{}}
	// A command is put together from members of the input, with spaces, ":", "/" and brackets between them.
	s.plain = bytes.FieldsFunc(s.text, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"\<>&:/[]`, r) })
	return s
}

func (s *Search) mayBeIn(encoded []byte) bool {
	return !slices.ContainsFunc(s.plain, func(piece []byte) bool { return !bytes.Contains(encoded, piece) })
}

// In returns the first match in a decision, a chunk or an outcome; nil if there is none.
func (s *Search) In(r audit.Record) *audit.Match {
	if r.Leaf.Kind == audit.KindChunk {
		return s.inChunk(r)
	}
	if match := s.find(audit.PayloadCode, r.Payloads[audit.PayloadCode]); match != nil {
		return match
	}
	if raw := r.Payloads[audit.PayloadInput]; raw != nil && s.mayBeIn(raw) {
		if match := s.inInput(inputOf(r)); match != nil {
			return match
		}
	}
	for _, name := range []string{audit.PayloadFiles, audit.PayloadOutput, audit.PayloadDetail} {
		if raw := r.Payloads[name]; raw != nil && (s.mayBeIn(raw) || bytes.Contains(raw, []byte(`"`+client.EncodingBase64+`"`))) {
			if match := s.inStreams(raw); match != nil {
				return match
			}
		}
	}
	for _, name := range audit.ChunkedPayloads() {
		if match := s.findRaw(name, r.Payloads[name]); match != nil {
			return match
		}
	}
	return nil
}

func (s *Search) inInput(in input) *audit.Match {
	// The command that runs code is the gateway's, and the same for all.
	if in.Request.Program.Language == "" {
		if match := s.find("command", []byte(in.command())); match != nil {
			return match
		}
	}
	if in.Transfer != nil {
		for _, entry := range in.Transfer.Entries {
			if match := s.find(audit.PayloadFiles, []byte(entry.Path)); match != nil {
				return match
			}
		}
	}
	return nil
}

// inStreams looks through the members of a JSON payload that hold a stream or files.
func (s *Search) inStreams(raw []byte) *audit.Match {
	var members map[string]json.RawMessage
	if json.Unmarshal(raw, &members) != nil {
		return nil
	}
	for _, name := range audit.ChunkedPayloads() {
		var text, encoding string
		if json.Unmarshal(members[name], &text) != nil {
			continue
		}
		_ = json.Unmarshal(members[name+"_encoding"], &encoding) // UTF-8 if it has none
		data, _ := client.Decode(text, encoding)                 // the gateway encoded it
		if match := s.find(name, data); match != nil {
			return match
		}
	}
	for _, list := range []string{"files", "collected"} {
		var files []client.File
		_ = json.Unmarshal(members[list], &files) // most have none
		for _, file := range files {
			data, _ := client.Decode(file.Content, file.Encoding) // as above
			for _, part := range [][]byte{[]byte(file.Path), data} {
				if match := s.find(audit.PayloadFiles, part); match != nil {
					return match
				}
			}
		}
	}
	return nil
}

func (s *Search) inChunk(r audit.Record) *audit.Match {
	for _, name := range slices.Sorted(maps.Keys(r.Payloads)) {
		key, data := stream{r.Leaf.Parent, name}, r.Payloads[name]
		end := s.ends[key]
		if overlap := end.size - r.Leaf.Offset; overlap > 0 {
			data = data[min(overlap, int64(len(data))):]
		}
		joined := slices.Concat(end.last, data)
		if match := s.findRaw(name, joined); match != nil {
			return match
		}
		// An escape in JSON takes up to six bytes for one.
		s.ends[key] = streamEnd{last: bytes.Clone(joined[max(len(joined)-6*len(s.text), 0):]), size: end.size + int64(len(data))}
	}
	return nil
}

// findRaw is find for a payload of raw bytes, some of which are lines of JSON.
func (s *Search) findRaw(name string, data []byte) *audit.Match {
	if match := s.find(name, data); match != nil || data == nil || name != audit.PayloadResults && name != audit.PayloadChanges {
		return match
	}
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(string(s.text)) // text always encodes
	return (&Search{text: quoted.Bytes()[1 : quoted.Len()-2]}).find(name, data)
}

func (s *Search) find(in string, data []byte) *audit.Match {
	at := bytes.Index(data, s.text)
	if at < 0 {
		return nil
	}
	around := data[max(at-excerptMargin, 0):min(at+len(s.text)+excerptMargin, len(data))]
	return &audit.Match{In: in, Excerpt: oneLine(string(around))}
}
