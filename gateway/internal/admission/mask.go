package admission

import (
	"io"
	"slices"
	"strings"
)

// minMaskedBytes is the length from which a variable's value is masked. Shorter ones, such as "1" or "true", are everywhere.
const minMaskedBytes = 8

// matcherBytesPerByte is the memory that a [matcher] takes for each byte of a value.
const matcherBytesPerByte = 14

// matcher finds many values in one pass (Aho-Corasick). Callers choose both the values
// and the text, so a search for each value in turn would let them multiply the work.
// Libraries spend hundreds of bytes on each byte of a value.
type matcher struct {
	// State 0 is the start. Each other is a prefix of a value, and label is its last byte.
	label []byte
	// chained says that a state's parent is the state before it. All other edges are in first or branches.
	chained  []bool
	first    [256]int32
	branches map[edge]int32
	// depth is the length of the prefix, fallback its longest proper suffix that is
	// a state, and match the length of the longest value with which it ends.
	depth, fallback, match []int32
}

type edge struct {
	from  int32
	label byte
}

// newMatcher returns nil if no value is long enough to be masked.
func newMatcher(values []string) *matcher {
	values = slices.DeleteFunc(slices.Clone(values), func(value string) bool { return len(value) < minMaskedBytes })
	if len(values) == 0 {
		return nil
	}
	size := 1
	for _, value := range values {
		size += len(value)
	}
	m := &matcher{
		label: make([]byte, 1, size), chained: make([]bool, 1, size), branches: map[edge]int32{},
		depth: make([]int32, size), fallback: make([]int32, size), match: make([]int32, size),
	}
	for _, value := range values {
		m.insert(value)
	}
	m.link(values)
	return m
}

func (m *matcher) insert(value string) {
	state := int32(0)
	for i := range len(value) {
		next := m.child(state, value[i])
		if next == 0 {
			next = int32(len(m.label))
			m.label, m.chained, m.depth[next] = append(m.label, value[i]), append(m.chained, state == next-1), int32(i+1)
			if state == 0 {
				m.first[value[i]] = next
			} else if state != next-1 {
				m.branches[edge{state, value[i]}] = next
			}
		}
		state = next
	}
	m.match[state] = int32(len(value))
}

// link sets the fallbacks, shorter prefixes first, by walking down all values side by side.
func (m *matcher) link(values []string) {
	slices.SortFunc(values, func(a, b string) int { return len(b) - len(a) })
	states := make([]int32, len(values))
	for depth := range len(values[0]) {
		for i, value := range values {
			if depth >= len(value) {
				break
			}
			parent := states[i]
			states[i] = m.child(parent, value[depth])
			if state := states[i]; parent != 0 {
				m.fallback[state] = m.step(m.fallback[parent], value[depth])
				m.match[state] = max(m.match[state], m.match[m.fallback[state]])
			}
		}
	}
}

// child returns 0 if there is none.
func (m *matcher) child(state int32, b byte) int32 {
	if state == 0 {
		return m.first[b]
	}
	if next := state + 1; int(next) < len(m.label) && m.chained[next] && m.label[next] == b {
		return next
	}
	return m.branches[edge{state, b}]
}

func (m *matcher) step(state int32, b byte) int32 {
	for ; state != 0; state = m.fallback[state] {
		if next := m.child(state, b); next != 0 {
			return next
		}
	}
	return m.first[b]
}

// mask returns text with an asterisk for each byte of a value. The matcher may be nil.
func (m *matcher) mask(text string) string {
	if m == nil {
		return text
	}
	var masked strings.Builder
	w := maskWriter{matcher: m, next: &masked}
	_, _ = w.Write([]byte(text)) // a builder takes everything
	_ = w.flush()
	return masked.String()
}

// maskWriter passes a stream on with an asterisk for each byte of a value, so that sizes and
// offsets stay true. It holds back what may be the start of a value.
type maskWriter struct {
	// matcher is nil when there is nothing to mask.
	matcher *matcher
	next    io.Writer
	masked  bool

	state int32
	held  []byte
	// passed is the offset of held in the stream, and spans are the matches in it, in order and apart.
	passed int64
	spans  []span
}

type span struct{ start, end int64 }

func (w *maskWriter) Write(p []byte) (int, error) {
	if w.matcher == nil {
		return w.next.Write(p)
	}
	end := w.passed + int64(len(w.held))
	for _, b := range p {
		w.state, end = w.matcher.step(w.state, b), end+1
		if length := w.matcher.match[w.state]; length > 0 {
			w.add(span{end - int64(length), end})
		}
	}
	w.held = append(w.held, p...)
	return len(p), w.pass(len(w.held) - int(w.matcher.depth[w.state]))
}

func (w *maskWriter) add(s span) {
	for n := len(w.spans); n > 0 && w.spans[n-1].end >= s.start; n-- {
		s.start, w.spans = min(s.start, w.spans[n-1].start), w.spans[:n-1]
	}
	w.spans, w.masked = append(w.spans, s), true
}

// pass writes the first n bytes that are held.
func (w *maskWriter) pass(n int) error {
	if n == 0 {
		return nil
	}
	out, end := w.held[:n], w.passed+int64(n)
	for ; len(w.spans) > 0 && w.spans[0].start < end; w.spans = w.spans[1:] {
		s := w.spans[0]
		for i := max(s.start, w.passed); i < min(s.end, end); i++ {
			out[i-w.passed] = '*'
		}
		if s.end > end {
			break
		}
	}
	w.held, w.passed = w.held[n:], end
	_, err := w.next.Write(out)
	return err
}

// flush ends the stream. Another may follow.
func (w *maskWriter) flush() error {
	w.state = 0
	return w.pass(len(w.held))
}
