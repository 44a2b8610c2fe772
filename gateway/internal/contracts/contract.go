package contracts

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

// formatVersion is the version of the contract format that this package reads.
const formatVersion = "1"

// contract is one parsed file. Nothing changes it afterwards.
type contract struct {
	name, hash, description string
	// image and profile are asked for in each of its runs.
	image, profile string
	needsStable    bool
	functions      []signature
	// allowedImports is nil when any import that is not forbidden will do.
	allowedImports, forbiddenImports, forbiddenCalls []string

	fields  []field
	data    dataset
	checks  []check
	metrics []metric
}

type check struct {
	name, hint string
	ofStable   bool
	cases      []template
}

type metric struct {
	name, measure string
	cases         []template
}

// The measures of a metric.
const (
	measureSharePassed = "share_passed"
	measureCountFailed = "count_failed"
	measureMeanCalls   = "mean_calls"
)

var (
	plainName  = regexp.MustCompile(`^[\pL\pN_][\pL\pN_ -]{0,63}$`)
	moduleName = regexp.MustCompile(`^` + identifier + `(\.` + identifier + `)*$`)
	calledName = regexp.MustCompile(`^(\*\.` + identifier + `|` + identifier + `(\.` + identifier + `)*)$`)
)

type contractYAML struct {
	Version          yaml.Node   `yaml:"version"`
	Description      string      `yaml:"description"`
	Image            string      `yaml:"image"`
	Profile          string      `yaml:"profile"`
	Stable           yaml.Node   `yaml:"stable"`
	Functions        []yaml.Node `yaml:"functions"`
	AllowedImports   yaml.Node   `yaml:"allowed_imports"`
	ForbiddenImports yaml.Node   `yaml:"forbidden_imports"`
	ForbiddenCalls   yaml.Node   `yaml:"forbidden_calls"`
	Data             yaml.Node   `yaml:"data"`
	Checks           []yaml.Node `yaml:"checks"`
	Metrics          []yaml.Node `yaml:"metrics"`
}

// parseContract reads one of files. Its error names the file and the line.
func parseContract(name, file string, files Files) (*contract, error) {
	p := &parser{file: file}
	root := p.document(textfile.Decode(files[file]))
	if root == nil {
		return nil, p.err
	}
	// The version is checked first, since a later version may have other keys.
	for key, value := range p.entries(root) {
		if key.Value == "version" && p.text(value) != formatVersion {
			p.fail(value, "version %q is not one that this gateway reads; it reads version %s", value.Value, formatVersion)
		}
	}
	y := decode[contractYAML](p, root)
	if y.Version.IsZero() {
		p.fail(root, `a contract needs "version: %s"`, formatVersion)
	}
	c := &contract{
		name: name, hash: hash(files[file]), description: strings.TrimSpace(y.Description),
		image: strings.TrimSpace(y.Image), profile: strings.TrimSpace(y.Profile),
		needsStable:      p.choice(&y.Stable, "optional", "required") == "required",
		functions:        p.functions(y.Functions),
		allowedImports:   p.names(&y.AllowedImports, moduleName, "os.path"),
		forbiddenImports: p.names(&y.ForbiddenImports, moduleName, "os.path"),
		forbiddenCalls:   p.names(&y.ForbiddenCalls, calledName, "eval, os.system or *.connect"),
	}
	if !y.Data.IsZero() {
		p.data(c, &y.Data, files)
	}
	for _, node := range y.Checks {
		c.checks = append(c.checks, p.check(c, &node))
	}
	for _, node := range y.Metrics {
		c.metrics = append(c.metrics, p.metric(c, &node))
	}
	if len(c.functions) == 0 && !c.restrictsImports() && len(c.forbiddenCalls) == 0 &&
		!slices.ContainsFunc(c.checks, func(k check) bool { return !k.ofStable }) {
		p.fail(root, "the contract asks nothing of a candidate; add functions or checks")
	}
	if p.err == nil {
		if _, err := c.plan(c.data.records); err != nil {
			p.fail(root, "%v", err)
		}
	}
	return c, p.err
}

func (c *contract) restrictsImports() bool {
	return c.allowedImports != nil || len(c.forbiddenImports) > 0
}

// names returns nil only if the key is absent, so that "allowed_imports:" with no value allows nothing.
func (p *parser) names(node *yaml.Node, form *regexp.Regexp, example string) []string {
	if node.IsZero() {
		return nil
	}
	names := []string{}
	for _, item := range p.list(node) {
		names = append(names, p.matching(&item, form, example))
	}
	return names
}

func (p *parser) functions(items []yaml.Node) []signature {
	var functions []signature
	for _, item := range items {
		s, err := parseSignature(p.text(&item))
		if err != nil {
			p.fail(&item, "%v", err)
		} else if slices.ContainsFunc(functions, func(other signature) bool { return other.name == s.name }) {
			p.fail(&item, "%s is listed twice; keep one", s.name)
		}
		functions = append(functions, s)
	}
	return functions
}

// name reads the name of the check or metric at node.
func (p *parser) name(node, name *yaml.Node, taken func(string) bool) string {
	if name.IsZero() {
		p.fail(node, "this needs a name")
		return ""
	}
	text := p.matching(name, plainName, "failure_replay")
	if taken(text) {
		p.fail(name, "the name %q is taken", text)
	}
	return text
}

func (c *contract) checkNamed(name string) int {
	return slices.IndexFunc(c.checks, func(k check) bool { return k.name == name })
}

type checkYAML struct {
	Name   yaml.Node   `yaml:"name"`
	Hint   string      `yaml:"hint"`
	Module yaml.Node   `yaml:"module"`
	Cases  []yaml.Node `yaml:"cases"`
}

func (p *parser) check(c *contract, node *yaml.Node) check {
	y := decode[checkYAML](p, node)
	k := check{
		name: p.name(node, &y.Name, func(name string) bool {
			return c.checkNamed(name) >= 0 || name == checkCandidateRuns || name == checkStableRuns
		}),
		hint:     strings.TrimSpace(y.Hint),
		ofStable: p.choice(&y.Module, "candidate", "stable") == "stable",
		cases:    p.templates(c, y.Cases),
	}
	if len(k.cases) == 0 {
		p.fail(node, "the check %q has no cases, so it could only fail", k.name)
	}
	return k
}

type metricYAML struct {
	Name    yaml.Node   `yaml:"name"`
	Measure yaml.Node   `yaml:"measure"`
	Cases   []yaml.Node `yaml:"cases"`
	Checks  []yaml.Node `yaml:"checks"`
}

func (p *parser) metric(c *contract, node *yaml.Node) metric {
	y := decode[metricYAML](p, node)
	m := metric{
		name: p.name(node, &y.Name, func(name string) bool {
			return slices.ContainsFunc(c.metrics, func(other metric) bool { return other.name == name })
		}),
		measure: p.choice(&y.Measure, measureSharePassed, measureCountFailed, measureMeanCalls),
		cases:   p.templates(c, y.Cases),
	}
	for _, item := range y.Checks {
		if i := c.checkNamed(p.text(&item)); i >= 0 {
			m.cases = append(m.cases, c.checks[i].cases...)
		} else {
			p.fail(&item, "there is no check named %q", item.Value)
		}
	}
	if y.Measure.IsZero() || len(m.cases) == 0 {
		p.fail(node, "the metric %q needs a measure, and cases or checks", m.name)
	}
	return m
}

type dataYAML struct {
	Fields  yaml.Node `yaml:"fields"`
	Records yaml.Node `yaml:"records"`
	File    yaml.Node `yaml:"file"`
}

// data reads the fields of a record, and the contract's own records.
func (p *parser) data(c *contract, node *yaml.Node, files Files) {
	y := decode[dataYAML](p, node)
	for key, value := range p.entries(&y.Fields) {
		c.fields = append(c.fields, p.field(key, value))
	}
	switch {
	case len(c.fields) == 0:
		p.fail(node, "data needs fields, such as {error_code: string}")
	case !y.Records.IsZero() && !y.File.IsZero():
		p.fail(&y.File, "give records or a file, not both")
	case !y.File.IsZero():
		name := p.text(&y.File)
		text, found := files[name]
		if !found {
			p.fail(&y.File, "%q is not a .json, .jsonl, .ndjson, .csv or .tsv file beside the contract", name)
		}
		var err error
		if c.data, err = parseData(c.fields, text); err != nil {
			p.fail(&y.File, "%s: %v", name, err)
		}
	case !y.Records.IsZero():
		c.data = p.records(c.fields, &y.Records)
	}
}

func (p *parser) records(fields []field, node *yaml.Node) dataset {
	records := []record{}
	for _, item := range p.list(node) {
		made, err := newRecord(fields, p.value(&item, asWritten))
		if err != nil {
			p.fail(&item, "%v", err)
		}
		records = append(records, made)
	}
	text, err := json.Marshal(records)
	if err != nil {
		p.fail(node, "%v", err)
	}
	return dataset{records: records, hash: hash(text)}
}
