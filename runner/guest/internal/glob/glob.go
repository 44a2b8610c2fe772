// Package glob matches relative paths one name at a time, so that a walk can
// skip the folders under which nothing matches. A name is matched as by
// [path.Match], and "**" stands for any number of names. The time taken is
// linear in the length of the path, whatever the patterns.
package glob

import (
	"path"
	"strings"
)

// Set is what remains of some patterns after the names seen so far.
type Set struct {
	// parts holds all the patterns, each closed by an empty string.
	parts []string
	alive []bool
}

// New returns the set for the top of a walk.
func New(patterns []string) Set {
	var s Set
	for _, pattern := range patterns {
		parts := strings.Split(strings.TrimLeft(path.Clean(pattern), "/"), "/")
		if parts[len(parts)-1] == "**" {
			parts = append(parts, "*")
		}
		s.parts = append(append(s.parts, parts...), "")
		s.alive = append(append(s.alive, true), make([]bool, len(parts))...)
	}
	return s
}

// Enter returns the set after one more name.
func (s Set) Enter(name string) Set {
	next := Set{s.parts, make([]bool, len(s.parts))}
	skipped := false // the previous part is a live "**", which may match nothing
	for i, part := range s.parts {
		alive := s.alive[i] || skipped
		skipped = alive && part == "**"
		if skipped {
			next.alive[i] = true
		} else if alive && part != "" {
			matches, _ := path.Match(part, name) // a malformed pattern matches only itself
			next.alive[i+1] = matches || part == name
		}
	}
	return next
}

// Matched reports whether the names so far match a whole pattern.
func (s Set) Matched() bool { return s.has(true) }

// CanDescend reports whether further names could match.
func (s Set) CanDescend() bool { return s.has(false) }

func (s Set) has(end bool) bool {
	for i, part := range s.parts {
		if s.alive[i] && (part == "") == end {
			return true
		}
	}
	return false
}

// Match reports whether a whole path matches.
func (s Set) Match(file string) bool {
	for name := range strings.SplitSeq(file, "/") {
		s = s.Enter(name)
	}
	return s.Matched()
}
