package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
	"github.com/sallyport-dev/sallyport/policies"
)

// Load reads and checks a configuration file.
func Load(path string) (Config, error) {
	data, err := textfile.Read(path)
	if err != nil {
		return Config{}, err
	}
	config, err := parse(data)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return config, nil
}

var unknownKey = regexp.MustCompile(`field (.+) not found in type \S+`)

func parse(data []byte) (Config, error) {
	config := Default()
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	err := decoder.Decode(&config)
	if mismatch, ok := errors.AsType[*yaml.TypeError](err); ok {
		err = errors.New(unknownKey.ReplaceAllString(strings.Join(mismatch.Errors, "\n"), `unknown key "$1"`))
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return Config{}, policies.ExplainYAML(string(data), err)
	}
	// The library leaves the default in place for a key with no value, and says nothing.
	var document yaml.Node
	if yaml.Unmarshal(data, &document) == nil && len(document.Content) > 0 && document.Content[0].Kind == yaml.MappingNode {
		if err := policies.CheckYAMLValues(document.Content[0]); err != nil {
			return Config{}, fmt.Errorf("line %w", err)
		}
	}
	for err == nil {
		var more any
		if err = decoder.Decode(&more); more != nil || (err != nil && !errors.Is(err, io.EOF)) {
			return Config{}, errors.New(`a second YAML document follows "---"; put all settings in one`)
		}
	}
	config.Database.applyEnvironment()
	config.Replica.applyEnvironment()
	return config, config.Validate()
}

// Size is a number of bytes, written like 64MiB.
type Size int64

// UnmarshalYAML implements [yaml.Unmarshaler].
func (s *Size) UnmarshalYAML(node *yaml.Node) error {
	size, err := policies.ParseSize(node.Value)
	*s = Size(size)
	return atLine(node, err)
}

// Duration is a length of time, written like 30s.
type Duration time.Duration

// UnmarshalYAML implements [yaml.Unmarshaler].
func (d *Duration) UnmarshalYAML(node *yaml.Node) error {
	milliseconds, err := policies.ParseDuration(node.Value)
	*d = Duration(time.Duration(milliseconds) * time.Millisecond)
	return atLine(node, err)
}

// MarshalYAML implements [yaml.Marshaler].
func (d Duration) MarshalYAML() (any, error) { return time.Duration(d).String(), nil }

func atLine(node *yaml.Node, err error) error {
	if err != nil {
		return fmt.Errorf("line %d: %w", node.Line, err)
	}
	return nil
}
