package egress

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
)

// maxPassedEarly is the longest possible start of a match that a live stream does not wait on. Without it, about one
// message in ten of gRPC or a WebSocket would end in a byte that begins some pattern, and be held until the next.
const maxPassedEarly = 3

// scrubber overwrites matches in a stream with as many asterisks, so that lengths and offsets stay true.
// It holds back only an end that could be the start of a match.
type scrubber struct {
	source   io.Reader
	matchers matchers
	// refusal, if not nil, ends the stream before a match, which is then not overwritten.
	refusal error
	// early is the longest tail that is passed on at once. If it does begin a match, the rest of that is still overwritten.
	early int

	// tail is the possible start of a match, as it was read. Its first passed bytes were handed on already,
	// and its first covered bytes belong to an earlier match.
	tail            []byte
	passed, covered int
	ready           []byte
	err             error
}

// scrub reads source through a scrubber. A live stream is one whose sender may be waiting for an answer to what it has sent.
func (ms matchers) scrub(source io.Reader, live bool, refusal error) *scrubber {
	s := &scrubber{source: source, matchers: ms, refusal: refusal}
	if shortest, _ := ms.lengths(); live {
		s.early = min(maxPassedEarly, shortest/4)
	}
	return s
}

func (s *scrubber) Read(p []byte) (int, error) {
	for len(s.ready) == 0 && s.err == nil && len(p) > 0 {
		s.fill(p)
	}
	n := copy(p, s.ready)
	if s.ready = s.ready[n:]; len(s.ready) > 0 {
		return n, nil
	}
	return n, s.err
}

// fill reads once. What is then ready lies in buffer only if it all fits there.
func (s *scrubber) fill(buffer []byte) {
	var n int
	n, s.err = s.source.Read(buffer)
	data := buffer[:n]
	if len(s.tail) > 0 {
		data = slices.Concat(s.tail, data)
	}
	found, tailStart := s.matchers.find(data), s.matchers.unfinished(data)
	if len(found) > 0 && s.refusal != nil {
		s.err = s.refusal
		return
	}
	s.tail = append(s.tail[:0], data[tailStart:]...)
	overwrite(data[:s.covered])
	for _, match := range found {
		if overwrite(data[match.start:match.end]); match.start < tailStart {
			s.covered = max(s.covered, match.end)
		}
	}
	end := max(tailStart, s.passed)
	if errors.Is(s.err, io.EOF) || len(s.tail) <= s.early {
		end = len(data)
	}
	s.ready = data[s.passed:end]
	s.passed, s.covered = end-tailStart, max(s.covered-tailStart, 0)
}

// holding reports whether anything that was read has not been handed on.
func (s *scrubber) holding() bool { return len(s.ready) > 0 || s.passed < len(s.tail) }

func overwrite(data []byte) {
	for i := range data {
		data[i] = '*'
	}
}

// scrubHeader overwrites matches in a header's values. Names have lost their letter case, so a field whose name has a match is dropped.
func (ms matchers) scrubHeader(header http.Header) {
	if len(ms) == 0 {
		return
	}
	for name, values := range header {
		if ms.inAnyCase(name) || name == "Trailer" && slices.ContainsFunc(values, ms.inAnyCase) {
			delete(header, name)
			continue
		}
		for i, value := range values {
			data := []byte(value)
			for _, match := range ms.find(data) {
				overwrite(data[match.start:match.end])
			}
			values[i] = string(data)
		}
	}
}

func (ms matchers) inAnyCase(text string) bool {
	lower := []byte(strings.ToLower(text))
	return slices.ContainsFunc(ms, func(m *matcher) bool {
		return slices.ContainsFunc(m.patterns, func(pattern []byte) bool {
			return len(pattern) >= gramBytes && len(pattern) <= len(lower) && bytes.Contains(lower, bytes.ToLower(pattern))
		})
	})
}
