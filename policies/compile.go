package policies

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

type compileFunc func(files map[string]string) (*ast.Compiler, error)

// capabilities are OPA's own, less every builtin whose result could differ on a replay.
func capabilities() *ast.Capabilities {
	// OPA does not mark these, though they fetch a schema's references or read the clock.
	unmarked := []string{
		"json.match_schema", "json.verify_schema",
		"crypto.x509.parse_and_verify_certificates", "crypto.x509.parse_and_verify_certificates_with_options",
	}
	c := ast.CapabilitiesForThisVersion()
	c.AllowNet = []string{}
	c.Builtins = slices.DeleteFunc(slices.Clone(c.Builtins), func(b *ast.Builtin) bool {
		return b.Nondeterministic || slices.Contains(unmarked, b.Name)
	})
	return c
}

func parseModules(files map[string]string) (map[string]*ast.Module, error) {
	modules := map[string]*ast.Module{}
	options := ast.ParserOptions{RegoVersion: ast.RegoV1, Capabilities: capabilities()}
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if name == dataFile {
			continue
		}
		// An author knows a file by its path in the site's folder.
		shown := strings.TrimPrefix(name, sitePrefix)
		module, err := ast.ParseModuleWithOpts(shown, files[name], options)
		if err != nil {
			problems = append(problems, explain(err))
		}
		modules[name] = module
	}
	return modules, errors.Join(problems...)
}

// compile takes a revision that was checked when it was first loaded.
func compile(files map[string]string) (*ast.Compiler, error) {
	modules, err := parseModules(files)
	if err != nil {
		return nil, err
	}
	return compileModules(ast.NewCompiler(), modules)
}

// compileStrictly also refuses whatever would make a site's rule silently do nothing.
// It adds data.config.site_reads, which only the compiled rules can tell, to the data in files.
func compileStrictly(files map[string]string) (*ast.Compiler, error) {
	modules, err := parseModules(files)
	if err != nil {
		return nil, err
	}
	if err := checkSitePackages(modules); err != nil {
		return nil, err
	}
	compiler, err := strictCompiler()
	if err != nil {
		return nil, err
	}
	if _, err := compileModules(compiler, modules); err != nil {
		return nil, err
	}
	data, err := ast.ValueFromReader(strings.NewReader(files[dataFile]))
	if err != nil {
		return nil, err
	}
	reads, mismatches := traceSiteRules(compiler, data)
	if err := errors.Join(checkSiteRules(compiler, data), mismatches); err != nil {
		return nil, err
	}
	files[dataFile], err = withSiteReads(files[dataFile], reads)
	return compiler, err
}

func strictCompiler() (*ast.Compiler, error) {
	var schema any
	if err := json.Unmarshal([]byte(inputSchema), &schema); err != nil {
		return nil, err
	}
	schemas := ast.NewSchemaSet()
	schemas.Put(ast.SchemaRootRef, schema)
	return ast.NewCompiler().WithStrict(true).WithSchemas(schemas), nil
}

func compileModules(compiler *ast.Compiler, modules map[string]*ast.Module) (*ast.Compiler, error) {
	compiler.WithCapabilities(capabilities()).Compile(modules)
	if compiler.Failed() {
		return nil, explain(compiler.Errors)
	}
	return compiler, nil
}

// explain gives each of OPA's errors a line of its own, and says why a builtin is missing.
func explain(err error) error {
	var list ast.Errors
	if !errors.As(err, &list) {
		return err
	}
	problems := make([]error, len(list))
	for i, problem := range list {
		problems[i] = problem
		name, undefined := strings.CutPrefix(problem.Message, "undefined function ")
		if undefined && ast.BuiltinMap[name] != nil {
			problems[i] = fmt.Errorf("%w: a policy has no network, clock or randomness; the time is input.time", problem)
		}
	}
	return errors.Join(problems...)
}
