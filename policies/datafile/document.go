// Package datafile decodes the YAML and JSON files that operators write: policy data, test cases,
// contracts and config.yaml. It refuses unknown and repeated keys, keys with no value, and aliases
// that expand too far. An error names the file, the line and the key.
//
// The YAML library parses the text and converts single values, but it does not fill the structs.
// It matches their keys in one letter case only, skips a key with no value, and takes quadratic
// time and memory to look for repeated keys.
package datafile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxAliasBytes bounds what aliases add to a Decoder's files, with each node counted as nodeBytes plus its text.
	// The library's own limit counts nodes alone, so it would let one long string be repeated without bound.
	maxAliasBytes = 4 << 20
	nodeBytes     = 16
)

// Decoder reads files that share one limit on aliases. It keeps the first error, and it is safe
// to go on after one, so callers need not check each step.
type Decoder struct {
	// Parsers has a parser for each name that a field's "parse" or "keys" tag gives.
	Parsers map[string]Parser
	// Noun is what errors call a struct's key. The default is "key".
	Noun string
	// AllowEmpty reads a missing value as an empty text, list or mapping. Otherwise it is an
	// error, since it could silently drop a restriction.
	AllowEmpty bool
	// NoMergeKeys refuses "<<".
	NoMergeKeys bool
	// MaxDepth bounds nesting, unless it is 0.
	MaxDepth int

	file, text string
	aliasBytes int
	// keys is the path to the value that is being decoded.
	keys []string
	err  error
}

// Err returns the first error, as "FILE:LINE: MESSAGE", or as "line LINE: MESSAGE" if the file has no name.
func (d *Decoder) Err() error { return d.err }

// Fail records an error at a node.
func (d *Decoder) Fail(node *yaml.Node, format string, args ...any) {
	if d.err != nil {
		return
	}
	message := fmt.Sprintf(format, args...)
	if len(d.keys) > 0 {
		message += fmt.Sprintf(" (under %q)", d.keys[len(d.keys)-1])
	}
	d.failAt(node.Line, message+likelyCause(d.text, false))
}

// Check records err at a node, unless it is nil.
func (d *Decoder) Check(node *yaml.Node, err error) {
	if err != nil {
		d.Fail(node, "%v", err)
	}
}

func (d *Decoder) failAt(line int, message string) {
	if d.file == "" {
		d.err = fmt.Errorf("line %d: %s", line, message)
	} else {
		d.err = fmt.Errorf("%s:%d: %s", d.file, line, message)
	}
}

// likelyCause returns a hint if the text has a fault that is hard to see. JSON may be indented
// with tabs, so they explain only a syntax error.
func likelyCause(text string, syntaxError bool) string {
	for i, line := range strings.Split(text, "\n") {
		switch content := strings.TrimLeft(line, " "); {
		case strings.HasPrefix(line, "```"):
			return fmt.Sprintf("; line %d is a Markdown fence, so remove it", i+1)
		case syntaxError && strings.HasPrefix(content, "\t") && strings.TrimSpace(content) != "":
			return fmt.Sprintf("; line %d is indented with a tab, and YAML needs spaces", i+1)
		case strings.HasPrefix(content, "\u00a0") || strings.Contains(content, ":\u00a0"):
			return fmt.Sprintf("; line %d has a no-break space where YAML needs a plain one", i+1)
		}
	}
	return ""
}

// libraryError matches any message. The library leaves the line out if it is the first.
var libraryError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

// Documents parses a file, and returns the root of each document that is not empty, with its
// aliases resolved. After an error it returns none.
func (d *Decoder) Documents(file, text string) (roots []*yaml.Node) {
	d.file, d.text = file, text
	for parser := yaml.NewDecoder(strings.NewReader(text)); d.err == nil; {
		var document yaml.Node
		switch err := parser.Decode(&document); {
		case errors.Is(err, io.EOF):
			return roots
		case err != nil:
			match := libraryError.FindStringSubmatch(err.Error())
			line, _ := strconv.Atoi(cmp.Or(match[1], "1")) // they are digits
			d.failAt(line, match[2]+likelyCause(text, true))
		default:
			d.resolve(&document, nil, map[*yaml.Node]bool{})
			if !isNull(document.Content[0]) {
				roots = append(roots, document.Content[0])
			}
		}
	}
	return nil
}

// resolve replaces aliases by their nodes, within the limits, and keeps dates as text, as OPA does.
// open has the nodes on the path to node, and alias is the outermost alias on that path, if there is one.
func (d *Decoder) resolve(node, alias *yaml.Node, open map[*yaml.Node]bool) {
	if alias != nil {
		d.aliasBytes += nodeBytes + len(node.Value)
	}
	switch {
	case d.aliasBytes > maxAliasBytes:
		d.Fail(alias, "aliases add more than %d MiB; use fewer", maxAliasBytes>>20)
	case open[node]:
		d.Fail(alias, "*%s is inside its own anchor", node.Anchor)
	case d.MaxDepth > 0 && len(open) > d.MaxDepth+1: // The document itself is no level.
		d.Fail(node, "this nests deeper than %d levels", d.MaxDepth)
	case node.ShortTag() == "!!timestamp":
		node.Tag = "!!str"
	}
	open[node] = true
	defer delete(open, node)
	for i := 0; i < len(node.Content) && d.err == nil; i++ {
		if child := node.Content[i]; child.Kind == yaml.AliasNode {
			node.Content[i] = child.Alias
			d.resolve(child.Alias, cmp.Or(alias, child), open)
		} else {
			d.resolve(child, alias, open)
		}
	}
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }
