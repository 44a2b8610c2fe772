package policies

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// lineError is printed after a file's name and a colon.
func lineError(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("%d: %s", node.Line, fmt.Sprintf(format, args...))
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// CheckYAMLValues refuses a key or a list item with no value, which would drop a restriction in silence.
// The error begins with the line's number, and names the key.
func CheckYAMLValues(root *yaml.Node) error { return checkValues(root, nil) }

func checkValues(node *yaml.Node, keys []string) error {
	// A site's own data may spell out a null.
	if isNull(node) && (node.Value == "" || len(keys) < 2 || !strings.EqualFold(keys[0], "site")) {
		return lineError(node, "%s has no value; give it one or remove it", strings.Join(keys, "."))
	}
	for i, child := range node.Content {
		var err error
		if node.Kind != yaml.MappingNode {
			err = checkValues(child, keys)
		} else if i%2 == 1 {
			err = checkValues(child, append(keys, node.Content[i-1].Value))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
