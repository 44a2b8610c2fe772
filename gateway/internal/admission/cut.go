package admission

import (
	"fmt"
	"io"
	"unicode/utf8"
)

const (
	// endBytes is how much of the end of a stream that is cut is kept, and leastEndBytes how much if memory is short.
	endBytes, leastEndBytes = 64 << 10, 4 << 10
	// markBytes is more than the line that marks a gap takes.
	markBytes = 192
)

// cutter passes on the start of a stream at once, and its end when it is flushed. Together they have at most limit bytes.
type cutter struct {
	next  io.Writer
	limit int64
	// reserve asks for memory to hold the end in.
	reserve func(bytes int64) bool

	// passed counts what went straight on since the last flush, and held what came after that. end is a ring with the last of those.
	passed, held int64
	end          []byte
	// omitted counts all that was left out.
	omitted int64
}

func (c *cutter) endSize() int64 { return min(endBytes, c.limit/2) }

func (c *cutter) Write(p []byte) (int, error) {
	rest, start := p, c.limit-c.endSize()
	if c.held == 0 {
		n := int(min(int64(len(p)), max(start-c.passed, 0)))
		// Text must still be text, so the start ends with a whole character.
		for n < len(p) && !utf8.RuneStart(p[n]) && c.passed+int64(n) < start+utf8.UTFMax-1 {
			n++
		}
		if c.passed, rest = c.passed+int64(n), p[n:]; n > 0 {
			if _, err := c.next.Write(p[:n]); err != nil {
				return 0, err
			}
		}
	}
	if len(rest) > 0 && c.end == nil {
		size := c.endSize()
		if !c.reserve(size) {
			size = min(size, leastEndBytes)
		}
		c.end = make([]byte, max(size, 1))
	}
	for len(rest) > 0 {
		n := copy(c.end[c.held%int64(len(c.end)):], rest)
		c.held, rest = c.held+int64(n), rest[n:]
	}
	return len(p), nil
}

// flush passes on what is held, after a line that marks any gap and ends with whole. What follows has the limit anew.
func (c *cutter) flush(whole string) error {
	held := c.held
	if c.passed, c.held = 0, 0; held == 0 {
		return nil
	}
	size := int64(len(c.end))
	if held <= size {
		_, err := c.next.Write(c.end[:held])
		return err
	}
	end := append(append(make([]byte, 0, size), c.end[held%size:]...), c.end[:held%size]...)
	end = end[min(markBytes, size/2):]
	for range utf8.UTFMax - 1 {
		if len(end) > 0 && !utf8.RuneStart(end[0]) {
			end = end[1:]
		}
	}
	gap := held - int64(len(end))
	c.omitted += gap
	_, err := c.next.Write(append(fmt.Appendf(nil, "\n[sallyport: output cut, %d bytes left out here%s]\n", gap, whole), end...))
	return err
}
