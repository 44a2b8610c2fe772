package contracts

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
	"github.com/sallyport-dev/sallyport/policies/datafile"
)

// formatVersion is the version of the contract format that this package reads.
const formatVersion = "1"

// contract is one parsed file. Nothing changes it afterwards.
type contract struct {
	datafile.Position
	Version     string `yaml:"version"`
	Description string `yaml:"description" parse:"text"`
	// Image and Profile are asked for in each of its runs.
	Image     string      `yaml:"image" parse:"text"`
	Profile   string      `yaml:"profile" parse:"text"`
	Stable    string      `yaml:"stable" parse:"stable"`
	Functions []signature `yaml:"functions" parse:"signature"`
	// AllowedImports is nil only if its key is absent. Any import that is not forbidden will then do.
	AllowedImports   []string `yaml:"allowed_imports" parse:"import"`
	ForbiddenImports []string `yaml:"forbidden_imports" parse:"import"`
	ForbiddenCalls   []string `yaml:"forbidden_calls" parse:"call"`

	Data    *dataYAML `yaml:"data"`
	Checks  []check   `yaml:"checks"`
	Metrics []metric  `yaml:"metrics"`

	name, hash string
	// fields and data are read from Data.
	fields []field
	data   dataset
}

type dataYAML struct {
	Fields  *yaml.Node `yaml:"fields"`
	Records *yaml.Node `yaml:"records"`
	File    *yaml.Node `yaml:"file"`
}

// caseGroup is what checks and metrics have in common.
type caseGroup struct {
	datafile.Position
	Name  string     `yaml:"name" parse:"name"`
	Cases []caseYAML `yaml:"cases"`

	templates []template
}

type check struct {
	caseGroup
	Hint   string `yaml:"hint" parse:"text"`
	Module string `yaml:"module" parse:"module"`
}

func (k check) ofStable() bool { return k.Module == "stable" }

type metric struct {
	caseGroup
	Measure string       `yaml:"measure" parse:"measure"`
	Checks  []*yaml.Node `yaml:"checks"`
}

// The measures of a metric.
const (
	measureSharePassed = "share_passed"
	measureCountFailed = "count_failed"
	measureMeanCalls   = "mean_calls"
)

// parseContract reads one of files. Its error names the file and the line.
func parseContract(name, file string, files Files) (*contract, error) {
	c := &contract{name: name, hash: hash(files[file])}
	p := newParser(c)
	roots := p.Documents(file, string(textfile.Decode(files[file])))
	if len(roots) == 0 {
		return nil, cmp.Or(p.Err(), fmt.Errorf(`%s:1: the file is empty; a contract begins with "version: 1"`, file))
	}
	if len(roots) > 1 {
		p.Fail(roots[1], "a second document; give each contract a file of its own")
	}
	// The version is checked first, since a later version may have other keys.
	root := roots[0]
	if version := datafile.Find(root, "version"); version != nil && p.Text(version) != formatVersion {
		p.Fail(version, "version %q is not one that this gateway reads; it reads version %s", version.Value, formatVersion)
	}
	if !p.Decode(root, c) {
		return nil, p.Err()
	}
	if c.Version == "" {
		p.Fail(root, `a contract needs "version: %s"`, formatVersion)
	}
	for i, s := range c.Functions {
		if c.functionNamed(s.name) < i {
			p.Fail(c.At("functions").Content[i], "%s is listed twice; keep one", s.name)
		}
	}
	if c.Data != nil {
		p.data(files)
	}
	p.checksAndMetrics()
	if len(c.Functions) == 0 && !c.restrictsImports() && len(c.ForbiddenCalls) == 0 &&
		!slices.ContainsFunc(c.Checks, func(k check) bool { return !k.ofStable() }) {
		p.Fail(root, "the contract asks nothing of a candidate; add functions or checks")
	}
	if p.Err() == nil {
		_, err := c.plan(c.data.records)
		p.Check(root, err)
	}
	c.Position, c.Data = datafile.Position{}, nil // The nodes of inline records take far more memory than the records.
	return c, p.Err()
}

func (c *contract) restrictsImports() bool {
	return c.AllowedImports != nil || len(c.ForbiddenImports) > 0
}

func (c *contract) functionNamed(name string) int {
	return slices.IndexFunc(c.Functions, func(s signature) bool { return s.name == name })
}

func (p *parser) checksAndMetrics() {
	c := p.contract
	checks := map[string]*caseGroup{checkCandidateRuns: nil, checkStableRuns: nil}
	for i := range c.Checks {
		k := &c.Checks[i]
		p.addGroup(checks, &k.caseGroup)
		if len(k.templates) == 0 {
			p.Fail(k.At(), "the check %q has no cases, so it could only fail", k.Name)
		}
	}
	metrics := map[string]*caseGroup{}
	for i := range c.Metrics {
		m := &c.Metrics[i]
		p.addGroup(metrics, &m.caseGroup)
		for _, name := range m.Checks {
			if k := checks[p.Text(name)]; k != nil {
				m.templates = append(m.templates, k.templates...)
			} else {
				p.Fail(name, "there is no check named %q", name.Value)
			}
		}
		if m.Measure == "" || len(m.templates) == 0 {
			p.Fail(m.At(), "the metric %q needs a measure, and cases or checks", m.Name)
		}
	}
}

// addGroup reads the cases of a check or a metric, and adds it under its name, which must not be taken.
func (p *parser) addGroup(byName map[string]*caseGroup, g *caseGroup) {
	if _, taken := byName[g.Name]; taken {
		p.Fail(g.At("name"), "the name %q is taken", g.Name)
	} else if g.Name == "" {
		p.Fail(g.At(), "this needs a name")
	}
	byName[g.Name] = g
	for _, y := range g.Cases {
		g.templates = append(g.templates, p.template(y))
	}
}

// data reads the fields of a record, and the contract's own records.
func (p *parser) data(files Files) {
	c, y := p.contract, p.contract.Data
	for _, entry := range p.Entries(y.Fields, matching(pythonName, "error_code")) {
		c.fields = append(c.fields, p.field(entry.Name, entry.Value))
	}
	switch {
	case len(c.fields) == 0:
		p.Fail(c.At("data"), "data needs fields, such as {error_code: string}")
	case y.Records != nil && y.File != nil:
		p.Fail(y.File, "give records or a file, not both")
	case y.File != nil:
		name := p.Text(y.File)
		text, found := files[name]
		if !found {
			p.Fail(y.File, "%q is not a .json, .jsonl, .ndjson, .csv or .tsv file beside the contract", name)
		}
		var err error
		if c.data, err = parseData(c.fields, text); err != nil {
			p.Fail(y.File, "%s: %v", name, err)
		}
	case y.Records != nil:
		records := []record{}
		for _, item := range p.List(y.Records) {
			made, err := newRecord(c.fields, p.value(item, asWritten))
			p.Check(item, err)
			records = append(records, made)
		}
		text, err := json.Marshal(records)
		p.Check(y.Records, err)
		c.data = dataset{records: records, hash: hash(text)}
	}
}
