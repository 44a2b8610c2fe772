package policies

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

const (
	// maxAliasBytes bounds what the aliases in a site's files add to them, with each node counted as nodeBytes and its text.
	maxAliasBytes = 4 << 20
	nodeBytes     = 16
)

// aliasExpander replaces aliases and merge keys ("<<") by what they stand for.
type aliasExpander struct {
	// sizes has the expanded size of each anchored node that has been read to its end.
	sizes map[*yaml.Node]int
	added int
}

func newAliasExpander() *aliasExpander { return &aliasExpander{sizes: map[*yaml.Node]int{}} }

// expand changes a node in place, and returns its size.
func (e *aliasExpander) expand(node *yaml.Node) (int, error) {
	size := nodeBytes + len(node.Value)
	for i, child := range node.Content {
		if child.Kind != yaml.AliasNode {
			childSize, err := e.expand(child)
			if err != nil {
				return 0, err
			}
			size += childSize
			continue
		}
		childSize, finished := e.sizes[child.Alias]
		if !finished {
			return 0, lineError(child, "*%s is inside its own anchor", child.Value)
		}
		if e.added += childSize; e.added > maxAliasBytes {
			return 0, lineError(child, "aliases add more than %d MiB to the policy; use fewer", maxAliasBytes>>20)
		}
		node.Content[i], size = child.Alias, size+childSize
	}
	if node.Anchor != "" {
		e.sizes[node] = size
	}
	if node.Kind == yaml.MappingNode {
		return size, merge(node)
	}
	return size, nil
}

// merge applies a mapping's merge keys. Its own keys win, and then those of the earlier source.
func merge(mapping *yaml.Node) error {
	var own, sources []*yaml.Node
	taken := map[string]bool{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		switch {
		case pair[0].ShortTag() != "!!merge":
			own, taken[pair[0].Value] = append(own, pair...), true
		case pair[1].Kind == yaml.SequenceNode:
			sources = append(sources, pair[1].Content...)
		default:
			sources = append(sources, pair[1])
		}
	}
	for _, source := range sources {
		if source.Kind != yaml.MappingNode {
			return lineError(mapping, `"<<" takes a mapping, such as *anchor, or a list of them`)
		}
		inherited := len(own)
		for pair := range slices.Chunk(source.Content, 2) {
			if !taken[pair[0].Value] {
				own = append(own, pair...)
			}
		}
		for pair := range slices.Chunk(own[inherited:], 2) {
			taken[pair[0].Value] = true
		}
	}
	mapping.Content = own
	return nil
}
