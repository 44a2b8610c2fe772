package source

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

// Capabilities are OPA's own, less every builtin whose result could differ on a replay.
func Capabilities() *ast.Capabilities {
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

// Parse parses the Rego among a revision's files.
func Parse(files map[string]string) (map[string]*ast.Module, error) {
	modules := map[string]*ast.Module{}
	options := ast.ParserOptions{RegoVersion: ast.RegoV1, Capabilities: Capabilities()}
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if name == DataFile {
			continue
		}
		// An author knows a file by its path in the site's folder.
		shown := strings.TrimPrefix(name, SitePrefix)
		module, err := ast.ParseModuleWithOpts(shown, files[name], options)
		if err != nil {
			problems = append(problems, Explain(err))
		}
		modules[name] = module
	}
	return modules, errors.Join(problems...)
}

// Compile compiles modules. Given the input's schema, it is strict: it also refuses unknown fields and unused variables.
func Compile(modules map[string]*ast.Module, inputSchema []byte) (*ast.Compiler, error) {
	compiler := ast.NewCompiler()
	if inputSchema != nil {
		var schema any
		if err := json.Unmarshal(inputSchema, &schema); err != nil {
			return nil, err
		}
		for _, module := range SiteModules(modules) {
			dropUnusedImports(module)
		}
		schemas := ast.NewSchemaSet()
		schemas.Put(ast.SchemaRootRef, schema)
		compiler.WithStrict(true).WithSchemas(schemas)
	}
	compiler.WithCapabilities(Capabilities()).Compile(modules)
	if compiler.Failed() {
		return nil, Explain(compiler.Errors)
	}
	return compiler, nil
}

// Explain gives each of OPA's errors a line of its own, and says why a builtin is missing.
func Explain(err error) error {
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

// SiteModules returns the modules that are a site's, in the order of their paths.
func SiteModules(modules map[string]*ast.Module) []*ast.Module {
	var found []*ast.Module
	for _, name := range slices.Sorted(maps.Keys(modules)) {
		if strings.HasPrefix(name, SitePrefix) {
			found = append(found, modules[name])
		}
	}
	return found
}

// ErrorAt returns an error that begins with a file and a line.
func ErrorAt(at *ast.Location, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s", at.File, at.Row, fmt.Sprintf(format, args...))
}

// IsEntryPoint reports whether a rule is named deny or ask, which are the sets of findings that the gateway reads.
func IsEntryPoint(rule *ast.Rule) bool {
	name := rule.Head.Ref()[0]
	return name.Equal(ast.VarTerm("deny")) || name.Equal(ast.VarTerm("ask"))
}

// InSitePackage reports whether a module is in a package whose entry points the gateway evaluates, and not in a helper package.
func InSitePackage(module *ast.Module) bool {
	return module.Package.Path.HasPrefix(ast.MustParseRef(SitePackage))
}

// RootOf returns the first part of a module's package name.
func RootOf(module *ast.Module) string { return string(module.Package.Path[1].Value.(ast.String)) }

// dropUnusedImports lets a rule be deleted without the import that only it used, which a strict compiler would refuse.
func dropUnusedImports(module *ast.Module) {
	used := ast.NewVarSet()
	note := func(name ast.Var) bool {
		used.Add(name)
		return false
	}
	for _, rule := range module.Rules {
		ast.WalkVars(rule, note)
		ast.WalkVars(rule.Head.Ref()[1:], note)
	}
	module.Imports = slices.DeleteFunc(module.Imports, func(i *ast.Import) bool {
		path, _ := i.Path.Value.(ast.Ref)
		return len(path) > 0 && ast.RootDocumentNames.Contains(path[0]) && !used.Contains(i.Name())
	})
}

// Reach adds a rule to seen, with every rule that it can lead to.
func Reach(compiler *ast.Compiler, rule *ast.Rule, seen map[*ast.Rule]bool) {
	for ; rule != nil && !seen[rule]; rule = rule.Else {
		seen[rule] = true
		for dependency := range compiler.Graph.Dependencies(rule) {
			Reach(compiler, dependency.(*ast.Rule), seen)
		}
	}
}
