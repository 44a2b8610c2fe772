package contracts

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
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
	Each    yaml.Node `yaml:"each"`
	For     yaml.Node `yaml:"for"`
	Call    yaml.Node `yaml:"call"`
	Args    yaml.Node `yaml:"args"`
	Kwargs  yaml.Node `yaml:"kwargs"`
	Read    yaml.Node `yaml:"read"`
	Equals  yaml.Node `yaml:"equals"`
	OneOf   yaml.Node `yaml:"one_of"`
	Between yaml.Node `yaml:"between"`
	Raises  yaml.Node `yaml:"raises"`
}

func (p *parser) templates(c *contract, items []yaml.Node) []template {
	var templates []template
	for _, item := range items {
		templates = append(templates, p.template(c, &item))
	}
	return templates
}

func (p *parser) template(c *contract, node *yaml.Node) template {
	y := decode[caseYAML](p, node)
	var t template
	var fields []field
	if !y.Each.IsZero() {
		fields, t.where = c.fields, p.where(c, &y.Each)
	}
	known := fieldNames(fields)
	for name, values := range p.entries(&y.For) {
		if slices.Contains(known, name.Value) {
			p.fail(name, "%s is a field of the data; give the variable another name", name.Value)
		}
		t.loops, known = append(t.loops, p.loop(name, values, fields)), append(known, name.Value)
	}
	text := func(node *yaml.Node) any { return p.variable(node, known) }
	p.target(c, &t, node, &y, text)
	p.expectation(&t, node, &y, text)
	return t
}

func (p *parser) where(c *contract, node *yaml.Node) map[string][]any {
	where := map[string][]any{}
	if len(c.fields) == 0 {
		p.fail(node, "each needs the contract to have data")
	}
	for name, wanted := range p.entries(node) {
		i := slices.IndexFunc(c.fields, func(f field) bool { return f.name == name.Value })
		if i < 0 {
			p.fail(name, "%q is not one of the data's fields", name.Value)
			break
		}
		choices := []*yaml.Node{wanted}
		if wanted.Kind == yaml.SequenceNode && len(wanted.Content) > 0 {
			choices = wanted.Content
		}
		for _, choice := range choices {
			value, err := c.fields[i].convert(p.value(choice, asWritten))
			if err != nil {
				p.fail(choice, "%v", err)
			}
			where[name.Value] = append(where[name.Value], value)
		}
	}
	return where
}

type rangeYAML struct {
	From yaml.Node `yaml:"from"`
	To   yaml.Node `yaml:"to"`
}

func (p *parser) loop(name, node *yaml.Node, fields []field) loop {
	l := loop{name: p.matching(name, pythonName, "attempt")}
	if node.Kind == yaml.SequenceNode && len(node.Content) > 0 {
		l.values, _ = p.value(node, asWritten).([]any)
		return l
	}
	if node.Kind == yaml.MappingNode {
		if y := decode[rangeYAML](p, node); !y.From.IsZero() && !y.To.IsZero() {
			l.from, l.to = p.bound(&y.From, fields), p.bound(&y.To, fields)
			if l.from.field == l.to.field && l.from.offset > l.to.offset {
				p.fail(node, "from is above to, so this would make no call")
			}
			return l
		}
	}
	p.fail(node, "expected a list of values, or a range such as {from: 0, to: 3}")
	return l
}

var boundPattern = regexp.MustCompile(`^(?:\$(` + identifier + `)([+-]\d{1,9})?|(-?\d{1,9}))$`)

func (p *parser) bound(node *yaml.Node, fields []field) bound {
	match := boundPattern.FindStringSubmatch(strings.ReplaceAll(p.text(node), " ", ""))
	if match == nil {
		p.fail(node, "%q is not a whole number, or a field such as $attempts or $attempts - 1", node.Value)
		return bound{}
	}
	b := bound{field: match[1]}
	b.offset, _ = strconv.ParseInt(match[2]+match[3], 10, 64) // no digits mean 0
	if b.field != "" && !slices.ContainsFunc(fields, func(f field) bool { return f.name == b.field && f.kind == typeInteger }) {
		p.fail(node, "$%s is not an integer field, or this case has no each", b.field)
	}
	return b
}

func (p *parser) variable(node *yaml.Node, known []string) any {
	name, marked := strings.CutPrefix(node.Value, "$")
	switch {
	case !marked || strings.HasPrefix(name, "$"):
		return name
	case !slices.Contains(known, name):
		p.fail(node, "%s is not set by this case's each or for; write $$ for a dollar sign", node.Value)
	}
	return variable(name)
}

// target reads what is called or read.
func (p *parser) target(c *contract, t *template, node *yaml.Node, y *caseYAML, text func(*yaml.Node) any) {
	switch {
	case !y.Read.IsZero() && y.Call.IsZero() && y.Args.IsZero() && y.Kwargs.IsZero():
		t.name, t.read = p.matching(&y.Read, pythonName, "VERSION"), true
	case !y.Call.IsZero() && y.Read.IsZero():
		t.name = p.text(&y.Call)
		if !slices.ContainsFunc(c.functions, func(s signature) bool { return s.name == t.name }) {
			p.fail(&y.Call, "%q is not the name of one of the contract's functions", t.name)
		}
		if len(p.list(&y.Args)) > 0 {
			t.args = p.value(&y.Args, text)
		}
		if len(maps.Collect(p.entries(&y.Kwargs))) > 0 {
			t.kwargs = p.value(&y.Kwargs, text)
		}
	default:
		p.fail(node, "a case needs either call, with any args and kwargs, or read")
	}
}

func (p *parser) expectation(t *template, node *yaml.Node, y *caseYAML, text func(*yaml.Node) any) {
	given := map[string]*yaml.Node{expectEquals: &y.Equals, expectOneOf: &y.OneOf, expectBetween: &y.Between, expectRaises: &y.Raises}
	maps.DeleteFunc(given, func(_ string, value *yaml.Node) bool { return value.IsZero() })
	if len(given) != 1 {
		p.fail(node, "a case needs exactly one of equals, one_of, between, raises")
		return
	}
	t.expect = slices.Collect(maps.Keys(given))[0]
	node = given[t.expect]
	t.expected = p.value(node, text)
	list, _ := t.expected.([]any)
	switch {
	case isNull(node) && node.Value == "":
		p.fail(node, "%s has no value; write null for None", t.expect)
	case t.expect == expectRaises:
		p.matching(node, pythonName, "ValueError")
	case t.expect == expectOneOf && len(list) == 0:
		p.fail(node, wantList)
	case t.expect == expectBetween && !isInterval(list):
		p.fail(node, "expected the lowest and the highest number, such as [0.5, 2]")
	}
}

func isInterval(ends []any) bool {
	if len(ends) != 2 {
		return false
	}
	numbers := slices.DeleteFunc(slices.Clone(ends), func(end any) bool { _, ok := end.(variable); return ok })
	return len(numbers) == 0 || atMost(numbers[0], numbers[len(numbers)-1])
}
