package suite

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/datafile"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
	"github.com/sallyport-dev/sallyport/policies/site"
)

// writtenCase is a case as a file has it, with the parts that become JSON still in YAML.
type writtenCase struct {
	datafile.Position
	Case
	Body        map[string]any `yaml:"request"`
	SandboxBody map[string]any `yaml:"sandbox"`
	UsageBody   map[string]any `yaml:"usage"`
}

func readCases(files site.Files) ([]Case, error) {
	d := &datafile.Decoder{Noun: "setting", Parsers: map[string]datafile.Parser{
		"action": datafile.OneOf(policies.ActionRun, policies.ActionCreate, policies.ActionStart, policies.ActionExec, policies.ActionPut, policies.ActionGet,
			policies.ActionConnect, policies.ActionForward, policies.ActionSnapshot, policies.ActionRenew, policies.ActionPull, policies.ActionWarm),
		"operation": datafile.OneOf(policies.OperationStat, policies.OperationList, policies.OperationChanges, policies.OperationProcesses,
			policies.OperationWatch, policies.OperationMove, policies.OperationDelete),
		"entry":  datafile.OneOf(policies.EntryFile, policies.EntryFolder, policies.EntryLink, policies.EntryOther),
		"scheme": datafile.OneOf("https", "http"),
		"door":   datafile.ParseDoor,
		"name":   datafile.ParseName,
		"time":   datafile.ParseTime,
		"text":   datafile.AnyText,
		"size":   parseSize,
	}}
	var all []Case
	for _, name := range source.Names(files, source.Cases) {
		for _, root := range d.Documents(name, files[name]) {
			for _, node := range caseNodes(d, root) {
				written := writtenCase{Case: Case{File: name, Line: node.Line}}
				if d.Decode(node, &written) {
					all = append(all, written.checked(d))
				}
			}
		}
	}
	return all, d.Err()
}

func parseSize(text string) (any, error) {
	size, err := policies.ParseSize(text)
	if err == nil && size < 0 {
		err = fmt.Errorf("%q is below 0", text)
	}
	return size, err
}

// caseNodes returns the cases of a document, which is one case, a list of them, or has them under "cases".
// There they may be in named groups, which lets stock OPA merge many such files as data.
func caseNodes(d *datafile.Decoder, root *yaml.Node) (nodes []*yaml.Node) {
	if datafile.Find(root, "cases") == nil {
		return datafile.Items(root)
	}
	var document struct {
		Cases *yaml.Node `yaml:"cases"`
	}
	if !d.Decode(root, &document) {
		return nil
	}
	groups := []datafile.Entry{{Value: document.Cases}}
	if document.Cases.Kind == yaml.MappingNode {
		groups = d.Entries(document.Cases, nil)
	}
	for _, group := range groups {
		if group.Value.Kind != yaml.SequenceNode {
			d.Fail(group.Value, "expected a list of cases here")
		}
		nodes = append(nodes, group.Value.Content...)
	}
	return nodes
}

func (c writtenCase) checked(d *datafile.Decoder) Case {
	is := func(actions ...string) bool { return slices.Contains(actions, cmp.Or(c.Action, policies.ActionRun)) }
	hasProgram := is(policies.ActionRun, policies.ActionStart, policies.ActionExec)
	if c.Name == "" || c.Body == nil && hasProgram || reflect.ValueOf(c.Expect).IsZero() {
		d.Fail(c.At(), `a case needs a "name", a "request", and something to "expect", such as "allow: true"`)
	}
	if (c.Action == policies.ActionForward) != (c.Port != 0) || c.Port < 0 || c.Port > math.MaxUint16 {
		d.Fail(c.At(), `a case has a "port", from 1 to 65535, if and only if its action is forward`)
	}
	if is(policies.ActionConnect) != (c.Destination != nil) {
		d.Fail(c.At(), `a case has a "destination", such as {host: pkg.example.org}, if and only if its action is connect`)
	}
	if c.HTTP != nil && !is(policies.ActionConnect) {
		d.Fail(c.At("http"), `a case has "http" only if its action is connect`)
	}
	if is(policies.ActionPut, policies.ActionGet) != (c.Transfer != nil) {
		d.Fail(c.At(), `a case has a "transfer", such as {path: a.txt, size: 1KiB}, if and only if its action is put or get`)
	}
	switch {
	case is(policies.ActionRun, policies.ActionCreate, policies.ActionPull, policies.ActionWarm):
		if c.SandboxBody != nil {
			d.Fail(c.At("sandbox"), `this action is not taken in a sandbox; set "action", or move these settings to "request"`)
		}
		c.Request = c.encode(d, "request", c.Body)
	case hasProgram || is(policies.ActionRenew):
		c.Request, c.Sandbox = c.encode(d, "request", c.Body), c.encode(d, "sandbox", c.SandboxBody)
	case c.Body != nil && c.SandboxBody != nil:
		d.Fail(c.At("request"), `a %s has no request of its own; keep only "sandbox"`, c.Action)
	case c.Body != nil:
		c.Sandbox = c.encode(d, "request", c.Body)
	default:
		c.Sandbox = c.encode(d, "sandbox", c.SandboxBody)
	}
	c.Usage = c.encode(d, "usage", c.UsageBody)
	c.checkUsage(d)
	c.checkAttestations(d)
	return c.Case
}

// encode gives {} for a part that the case leaves out.
func (c writtenCase) encode(d *datafile.Decoder, key string, part map[string]any) json.RawMessage {
	if part == nil {
		return json.RawMessage("{}")
	}
	text, err := json.Marshal(part)
	if err != nil {
		d.Fail(c.At(key), "the %s cannot be written as JSON: %v", key, err)
	}
	return text
}

func (c writtenCase) checkUsage(d *datafile.Decoder) {
	var usage policies.Usage
	strict := json.NewDecoder(bytes.NewReader(c.Usage))
	strict.DisallowUnknownFields()
	switch err := strict.Decode(&usage); {
	case err != nil:
		d.Fail(c.At("usage"), "usage has the members of input.usage, with bare numbers in its units: %v", err)
	case c.Containers < 0 || usage.Containers < 0:
		d.Fail(c.At("containers"), "containers cannot be below 0")
	case c.Containers != 0 && usage.Containers != 0:
		d.Fail(c.At("containers"), "usage sets containers too; keep one")
	}
}

func (c writtenCase) checkAttestations(d *datafile.Decoder) {
	if c.Unverified && len(c.Attestations) > 0 {
		d.Fail(c.At("attestations"), "an image that is not verified has no attestations; remove one of the two")
	}
	for _, a := range c.Attestations {
		if a.Type == "" || a.Unread == (a.Predicate != nil) {
			d.Fail(c.At("attestations"), `an attestation needs a "type", and either a "predicate" or "unread: true"`)
		}
	}
}
