package wire

import (
	"encoding/binary"
	"fmt"
)

// Message is a value that travels in a frame: its fields in order, numbers as
// varints and strings with a length. Unlike JSON, this keeps every byte of a name.
type Message interface{ fields(c *codec) }

// Encode returns the bytes of m.
func Encode(m Message) []byte {
	var c codec
	m.fields(&c)
	return c.data
}

// Decode fills m from the whole of data.
func Decode(data []byte, m Message) error {
	c := codec{data: data, decoding: true}
	m.fields(&c)
	if c.malformed || len(c.data) > 0 {
		return fmt.Errorf("%w: a malformed %T", ErrProtocol, m)
	}
	return nil
}

// codec runs in either direction, so that a message lists its fields once.
type codec struct {
	data                []byte
	decoding, malformed bool
}

func (c *codec) numbers(values ...*int64) {
	for _, v := range values {
		if !c.decoding {
			c.data = binary.AppendVarint(c.data, *v)
			continue
		}
		var n int
		if *v, n = binary.Varint(c.data); n <= 0 {
			c.malformed = true
			return
		}
		c.data = c.data[n:]
	}
}

func (c *codec) flags(values ...*bool) {
	for _, v := range values {
		var n int64
		if *v {
			n = 1
		}
		if c.numbers(&n); c.decoding {
			*v = n != 0
		}
	}
}

// optional reports whether a message's trailing fields are coded. They are left out
// unless they are set, so a peer that is too old for them can read the rest.
func (c *codec) optional(set bool) bool {
	if c.decoding {
		set = len(c.data) > 0
	}
	if set { // a marker distinguishes them from a stray byte
		c.flags(&set)
		c.malformed = c.malformed || !set
	}
	return set
}

// length codes a count of things that each take at least a byte.
func (c *codec) length(have int) int {
	n := int64(have)
	c.numbers(&n)
	if c.decoding && (c.malformed || n < 0 || n > int64(len(c.data))) {
		c.malformed = true
		return 0
	}
	return int(n)
}

func (c *codec) strings(values ...*string) {
	for _, v := range values {
		if n := c.length(len(*v)); c.decoding {
			*v, c.data = string(c.data[:n]), c.data[n:]
		} else {
			c.data = append(c.data, *v...)
		}
	}
}

func (c *codec) lists(values ...*[]string) {
	for _, v := range values {
		if n := c.length(len(*v)); c.decoding {
			*v = make([]string, n)
		}
		for i := range *v {
			c.strings(&(*v)[i])
		}
	}
}

func (c *codec) numberList(v *[]int64) {
	if n := c.length(len(*v)); c.decoding {
		*v = make([]int64, n)
	}
	for i := range *v {
		c.numbers(&(*v)[i])
	}
}
