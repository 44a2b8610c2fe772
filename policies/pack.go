package policies

import (
	"embed"
	"io/fs"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

var (
	//go:embed pack
	pack embed.FS
	//go:embed input.schema.json
	inputSchema []byte
	//go:embed pack/config/data.yaml
	builtinSettings []byte
)

// InputSchema returns the JSON Schema of [Input], against which every rule is compiled.
// A test derives it from the Go types.
func InputSchema() []byte { return slices.Clone(inputSchema) }

// BuiltinSettings returns the YAML of the built-in data.config.
func BuiltinSettings() []byte { return slices.Clone(builtinSettings) }

// BuiltinRules returns the text of each built-in rule, by its path in a revision.
func BuiltinRules() (map[string]string, error) {
	files := map[string]string{}
	err := fs.WalkDir(pack, "pack", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || source.KindOf(name) != source.Rule {
			return err
		}
		content, err := pack.ReadFile(name)
		files[strings.TrimPrefix(name, "pack/")] = string(content)
		return err
	})
	return files, err
}
