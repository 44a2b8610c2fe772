package config

import (
	"maps"
	"regexp"
	"slices"
)

// E2B holds the settings of the E2B door.
type E2B struct {
	Templates map[string]Template `yaml:"templates"`
	// Domain, as HOST or HOST:PORT, is one whose subdomains all lead to this gateway.
	Domain string `yaml:"domain"`
	// LoginShell, if false, takes -l out of the shell that the SDKs start for a command.
	LoginShell bool `yaml:"login_shell"`
}

// Template is what a name stands for at the E2B door. What is empty is left to the defaults.
type Template struct {
	Image   string `yaml:"image"`
	Profile string `yaml:"profile"`
}

var (
	templateName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:/-]{0,127}$`)
	e2bDomain    = regexp.MustCompile(`^[a-z0-9-]+(\.[a-z0-9-]+)*(:[1-9][0-9]{0,4})?$`)
)

func (e E2B) validate(v *validation) {
	for _, name := range slices.Sorted(maps.Keys(e.Templates)) {
		v.require(templateName.MatchString(name), "e2b.templates: the name %q must be 1 to 128 letters, digits or any of . _ : / -, and begin with a letter or digit", name)
	}
	v.require(e.Domain == "" || e2bDomain.MatchString(e.Domain), "e2b.domain: %q is not HOST or HOST:PORT; write it in lower case, with no scheme or wildcard", e.Domain)
}
