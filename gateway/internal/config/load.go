package config

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/datafile"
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

func parse(data []byte) (Config, error) {
	var d datafile.Decoder
	config := Default()
	for i, root := range d.Documents("", string(data)) {
		if i > 0 {
			d.Fail(root, `a second YAML document follows "---"; put all settings in one`)
		}
		d.Decode(root, &config)
	}
	if err := d.Err(); err != nil {
		return Config{}, err
	}
	// A value that came from a file often ends in a line break.
	config.Database.URL = cmp.Or(strings.TrimSpace(os.Getenv(databaseVariable)), strings.TrimSpace(config.Database.URL))
	config.Replica.Address = cmp.Or(strings.TrimSpace(os.Getenv(addressVariable)), config.Replica.Address)
	return config, config.Validate()
}

// Size is a number of bytes, written like 64MiB.
type Size int64

// UnmarshalYAML implements [yaml.Unmarshaler].
func (s *Size) UnmarshalYAML(node *yaml.Node) error {
	size, err := policies.ParseSize(node.Value)
	*s = Size(size)
	return err
}

// Duration is a length of time, written like 30s.
type Duration time.Duration

// UnmarshalYAML implements [yaml.Unmarshaler].
func (d *Duration) UnmarshalYAML(node *yaml.Node) error {
	milliseconds, err := policies.ParseDuration(node.Value)
	*d = Duration(time.Duration(milliseconds) * time.Millisecond)
	return err
}

// MarshalYAML implements [yaml.Marshaler].
func (d Duration) MarshalYAML() (any, error) { return time.Duration(d).String(), nil }
