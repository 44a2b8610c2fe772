package policies

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// ExplainYAML adds to a YAML parser's error the likely cause, where the text has one that is hard to see.
func ExplainYAML(text string, err error) error {
	for i, line := range strings.Split(text, "\n") {
		switch content := strings.TrimLeft(line, " "); {
		case strings.HasPrefix(line, "```"):
			return fmt.Errorf("%w; line %d is a Markdown fence, so remove it", err, i+1)
		case strings.HasPrefix(content, "\t") && strings.TrimSpace(content) != "":
			return fmt.Errorf("%w; line %d is indented with a tab, and YAML needs spaces", err, i+1)
		case strings.HasPrefix(content, "\u00a0") || strings.Contains(content, ":\u00a0"):
			return fmt.Errorf("%w; line %d has a no-break space where YAML needs a plain one", err, i+1)
		}
	}
	return err
}

// CheckYAMLValues refuses a key or a list item with no value, which would silently drop a restriction.
// The error begins with the line's number, and names the key. keys is the path to node.
func CheckYAMLValues(node *yaml.Node, keys ...string) error {
	if node.ShortTag() == "!!null" {
		return fmt.Errorf("%d: %s has no value; give it one or remove it", node.Line, strings.Join(keys, "."))
	}
	for i, child := range node.Content {
		var err error
		if node.Kind != yaml.MappingNode {
			err = CheckYAMLValues(child, keys...)
		} else if i%2 == 1 {
			err = CheckYAMLValues(child, append(keys, node.Content[i-1].Value)...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
