package config

import (
	"bytes"
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/sallyport-dev/sallyport/policies/datafile"
)

// Initial is the file that init writes.
const Initial = `# Sallyport's configuration; docs/configuration.md lists every key.
# Profiles, ceilings and exceptions are policy data, in the policies folder.
listen: 127.0.0.1:8420
# Containers kept warm.
pool: 4
`

// WithSetting returns a configuration file with a value set under a path of keys, and its comments kept.
func WithSetting(file []byte, value string, keys ...string) ([]byte, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(file, &document); err != nil {
		return nil, err
	}
	if len(document.Content) == 0 { // it has at most comments, which the library would drop
		for depth, key := range keys {
			file = fmt.Appendf(file, "\n%*s%s:", 2*depth, "", key)
		}
		return fmt.Appendf(file, " %s\n", value), nil
	}
	node := document.Content[0]
	for _, key := range keys {
		node = findOrAddKey(node, key)
	}
	node.SetString(value)
	var changed bytes.Buffer
	encoder := yaml.NewEncoder(&changed)
	encoder.SetIndent(2)
	if err := encoder.Encode(&document); err != nil {
		return nil, err
	}
	return changed.Bytes(), encoder.Close()
}

// findOrAddKey returns the value of a key in a mapping. It edits nodes, because decoding would lose the comments.
func findOrAddKey(mapping *yaml.Node, key string) *yaml.Node {
	mapping.Kind, mapping.Tag, mapping.Value = yaml.MappingNode, "", ""
	if value := datafile.Find(mapping, key); value != nil {
		return value
	}
	value := &yaml.Node{}
	mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, value)
	return value
}

// Recordable returns the settings under their YAML names, for the log. A secret
// belongs in a file that the configuration names; only the caches' variables, the query of a bundle's URL and the database's credentials are left out.
func (c Config) Recordable() (map[string]any, error) {
	caches := make(map[string]Cache, len(c.Caches))
	for name, cache := range c.Caches {
		cache.Env = nil
		caches[name] = cache
	}
	c.Caches, c.Database = caches, c.Database.redacted()
	c.Policy = c.Policy.redacted()
	text, err := yaml.Marshal(c)
	if err != nil {
		return nil, err
	}
	var settings map[string]any
	err = yaml.Unmarshal(text, &settings)
	return settings, err
}
