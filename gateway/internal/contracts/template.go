package contracts

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sallyport-dev/sallyport/policies/datafile"
)

// The ways to say what a call must give.
const (
	expectEquals  = "equals"
	expectOneOf   = "one_of"
	expectBetween = "between"
	expectRaises  = "raises"
)

// template is one entry under "cases". It makes one case, or one for each record that it selects.
type template struct {
	// where is nil unless it draws on the data. It lists the values that a field may have.
	where map[string][]any
	loops []loop
	// name is that of the function to call or, with read, the constant to read.
	name         string
	read         bool
	args, kwargs any
	expect       string
	expected     any
}

// loop gives a variable each of some values, or else each whole number from one bound to the other.
type loop struct {
	name     string
	values   []any
	from, to bound
}

// bound is offset, added to the record's field if it names one.
type bound struct {
	field  string
	offset int64
}

// variable stands, in a template's values, for a field of the record or a loop's value.
type variable string

type caseYAML struct {
	datafile.Position
	Each    *yaml.Node `yaml:"each"`
	For     *yaml.Node `yaml:"for"`
	Call    *yaml.Node `yaml:"call"`
	Args    *yaml.Node `yaml:"args"`
	Kwargs  *yaml.Node `yaml:"kwargs"`
	Read    string     `yaml:"read" parse:"constant"`
	Equals  *yaml.Node `yaml:"equals"`
	OneOf   *yaml.Node `yaml:"one_of"`
	Between *yaml.Node `yaml:"between"`
	Raises  *yaml.Node `yaml:"raises"`
}

func (p *parser) template(y caseYAML) template {
	var t template
	var fields []field
	if y.Each != nil {
		fields, t.where = p.contract.fields, p.where(y.Each)
	}
	known := fieldNames(fields)
	for _, entry := range p.Entries(y.For, matching(pythonName, "attempt")) {
		if slices.Contains(known, entry.Name) {
			p.Fail(entry.Key, "%s is a field of the data; give the variable another name", entry.Name)
		}
		t.loops, known = append(t.loops, p.loop(entry.Name, entry.Value, fields)), append(known, entry.Name)
	}
	text := func(node *yaml.Node) any { return p.variable(node, known) }
	p.target(&t, y, text)
	p.expectation(&t, y, text)
	return t
}

func (p *parser) where(node *yaml.Node) map[string][]any {
	fields, where := p.contract.fields, map[string][]any{}
	if len(fields) == 0 {
		p.Fail(node, "each needs the contract to have data")
	}
	for _, entry := range p.Entries(node, nil) {
		i := slices.Index(fieldNames(fields), entry.Name)
		if i < 0 {
			p.Fail(entry.Key, "%q is not one of the data's fields", entry.Name)
			break
		}
		choices := datafile.Items(entry.Value)
		if len(choices) == 0 {
			choices = []*yaml.Node{entry.Value} // An empty list is a value, not a list of choices.
		}
		for _, choice := range choices {
			value, err := fields[i].convert(p.value(choice, asWritten))
			p.Check(choice, err)
			where[entry.Name] = append(where[entry.Name], value)
		}
	}
	return where
}

func (p *parser) loop(name string, node *yaml.Node, fields []field) loop {
	l := loop{name: name}
	var bounds struct {
		From *yaml.Node `yaml:"from"`
		To   *yaml.Node `yaml:"to"`
	}
	switch {
	case node.Kind == yaml.SequenceNode && len(node.Content) > 0:
		l.values, _ = p.value(node, asWritten).([]any)
	case node.Kind == yaml.MappingNode && p.Decode(node, &bounds) && bounds.From != nil && bounds.To != nil:
		l.from, l.to = p.bound(bounds.From, fields), p.bound(bounds.To, fields)
		if l.from.field == l.to.field && l.from.offset > l.to.offset {
			p.Fail(node, "from is above to, so this would make no call")
		}
	default:
		p.Fail(node, "expected a list of values, or a range such as {from: 0, to: 3}")
	}
	return l
}

var boundPattern = regexp.MustCompile(`^(?:\$(` + identifier + `)([+-]\d{1,9})?|(-?\d{1,9}))$`)

func (p *parser) bound(node *yaml.Node, fields []field) bound {
	match := boundPattern.FindStringSubmatch(strings.ReplaceAll(p.Text(node), " ", ""))
	if match == nil {
		p.Fail(node, "%q is not a whole number, or a field such as $attempts or $attempts - 1", node.Value)
		return bound{}
	}
	b := bound{field: match[1]}
	b.offset, _ = strconv.ParseInt(match[2]+match[3], 10, 64) // no digits mean 0
	if b.field != "" && !slices.ContainsFunc(fields, func(f field) bool { return f.name == b.field && f.kind == typeInteger }) {
		p.Fail(node, "$%s is not an integer field, or this case has no each", b.field)
	}
	return b
}

func (p *parser) variable(node *yaml.Node, known []string) any {
	name, marked := strings.CutPrefix(node.Value, "$")
	switch {
	case !marked || strings.HasPrefix(name, "$"):
		return name
	case !slices.Contains(known, name):
		p.Fail(node, "%s is not set by this case's each or for; write $$ for a dollar sign", node.Value)
	}
	return variable(name)
}

// target reads what is called or read.
func (p *parser) target(t *template, y caseYAML, text func(*yaml.Node) any) {
	switch {
	case y.Read != "" && y.Call == nil && y.Args == nil && y.Kwargs == nil:
		t.name, t.read = y.Read, true
	case y.Call != nil && y.Read == "":
		if t.name = p.Text(y.Call); p.contract.functionNamed(t.name) < 0 {
			p.Fail(y.Call, "%q is not the name of one of the contract's functions", t.name)
		}
		if len(p.List(y.Args)) > 0 {
			t.args = p.value(y.Args, text)
		}
		if len(p.Entries(y.Kwargs, nil)) > 0 {
			t.kwargs = p.value(y.Kwargs, text)
		}
	default:
		p.Fail(y.At(), "a case needs either call, with any args and kwargs, or read")
	}
}

func (p *parser) expectation(t *template, y caseYAML, text func(*yaml.Node) any) {
	given := map[string]*yaml.Node{expectEquals: y.Equals, expectOneOf: y.OneOf, expectBetween: y.Between, expectRaises: y.Raises}
	maps.DeleteFunc(given, func(_ string, value *yaml.Node) bool { return value == nil })
	if len(given) != 1 {
		p.Fail(y.At(), "a case needs exactly one of equals, one_of, between, raises")
		return
	}
	t.expect = slices.Collect(maps.Keys(given))[0]
	node := given[t.expect]
	t.expected = p.value(node, text)
	list, _ := t.expected.([]any)
	switch {
	case t.expected == nil && node.Value == "":
		p.Fail(node, "%s has no value; write null for None", t.expect)
	case t.expect == expectRaises:
		p.Parse(node, matching(pythonName, "ValueError"))
	case t.expect == expectOneOf && len(list) == 0:
		p.Fail(node, "expected a list here, such as [a, b]")
	case t.expect == expectBetween && !isInterval(list):
		p.Fail(node, "expected the lowest and the highest number, such as [0.5, 2]")
	}
}

func isInterval(ends []any) bool {
	if len(ends) != 2 {
		return false
	}
	numbers := slices.DeleteFunc(slices.Clone(ends), func(end any) bool { _, ok := end.(variable); return ok })
	return len(numbers) == 0 || atMost(numbers[0], numbers[len(numbers)-1])
}
