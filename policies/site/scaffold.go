package site

import (
	"embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

//go:embed scaffold
var scaffold embed.FS

// Scaffold writes a rule called name into dir, with a Rego test, request cases and Regal's
// configuration, and returns their paths. It changes no file that exists. With warnOnly a data
// file sets the rule to warn, for a folder that a gateway is enforcing.
func Scaffold(dir, name string, warnOnly bool) ([]string, error) {
	name = strings.ReplaceAll(name, "-", "_")
	if !regexp.MustCompile(`^[a-z][a-z0-9_]{0,63}$`).MatchString(name) || strings.HasSuffix(name, "_test") || ast.IsKeyword(name) {
		return nil, fmt.Errorf("%q cannot name a rule; use lower-case letters, digits and _, as in no_curl, and do not end in _test", name)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	endings := []string{".rego", "_test.rego", "_test.yaml"}
	fill := strings.NewReplacer("NAME", name, "EXPECTATION", "allow: false\n        rules:")
	if warnOnly {
		// The mode comes first, so that a gateway never loads the rule without it.
		endings = append([]string{".yaml"}, endings...)
		fill = strings.NewReplacer("NAME", name, "EXPECTATION", "allow: true\n        warnings:")
	}
	var written []string
	for _, ending := range endings {
		template, err := scaffold.ReadFile("scaffold/rule" + ending + ".txt")
		if err != nil {
			return nil, err
		}
		path := filepath.Join(dir, name+ending)
		if err := writeNew(path, fill.Replace(string(template))); err != nil {
			for _, earlier := range written {
				err = errors.Join(err, os.Remove(earlier))
			}
			return nil, err
		}
		written = append(written, path)
	}
	return addRegalConfig(dir, written)
}

// addRegalConfig tells Regal about the folder's layout, unless the folder has a configuration already.
func addRegalConfig(dir string, written []string) ([]string, error) {
	for _, name := range []string{".regal", ".regal.yaml"} {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			return written, nil
		}
	}
	text, err := scaffold.ReadFile("scaffold/regal.yaml.txt")
	if err == nil {
		err = os.Mkdir(filepath.Join(dir, ".regal"), 0o755)
	}
	if err != nil {
		return written, err
	}
	path := filepath.Join(dir, ".regal", "config.yaml")
	return append(written, path), writeNew(path, string(text))
}

func writeNew(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s exists already; choose another name for the rule", path)
	} else if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}
