package egress

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
)

// scrubber overwrites matches in a stream with as many asterisks, so that lengths and offsets stay true.
//
// It must hold back an end of the stream that a match could reach into. How much never depends on what the
// patterns say: a program that chose a text could otherwise see whether it begins a value, and so learn that a byte at a time.
type scrubber struct {
	source   *messageReader
	matchers matchers
	// maxTail is one less than the longest pattern.
	maxTail int
	// refusal, if not nil, ends the stream before a match, which is then not overwritten.
	refusal error

	// tail is what is held back, as it was read. Its first covered bytes belong to an earlier match.
	tail    []byte
	covered int
	ready   []byte
	err     error
}

// scrub reads source through a scrubber.
func (ms matchers) scrub(source *messageReader, refusal error) *scrubber {
	return &scrubber{source: source, matchers: ms, maxTail: ms.longest() - 1, refusal: refusal}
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
	if len(s.tail) > len(buffer)/2 {
		buffer = make([]byte, len(s.tail)+len(buffer))
	}
	var n int
	n, s.err = s.source.Read(buffer[copy(buffer, s.tail):])
	data := buffer[:len(s.tail)+n]
	found, tailStart := s.matchers.find(data), s.holdFrom(data)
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
	s.ready, s.covered = data[:tailStart], max(s.covered-tailStart, 0)
}

// holdFrom returns where the held end begins. No pattern has a control character, so a line break, as after an event, releases all before it.
func (s *scrubber) holdFrom(data []byte) int {
	start := len(data)
	if errors.Is(s.err, io.EOF) || s.source.atEnd() {
		return start
	}
	for least := max(start-s.maxTail, 0); start > least && data[start-1] >= ' '; {
		start--
	}
	return start
}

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
