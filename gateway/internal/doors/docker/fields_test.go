package docker

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	engine "github.com/docker/docker/api/types/container"
	gocmp "github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// probe is a body that sets one field of a type of Docker's, and the same body without that field.
type probe struct {
	field         string
	with, without any
}

// probes returns one for each field at any depth.
func probes(t reflect.Type) (all []probe) {
	descend := func(name string, inner reflect.Type, wrap func(any) any) {
		for _, p := range probes(inner) {
			without := wrap(p.without)
			if name != "" && p.field == "" {
				without = object{}
			}
			all = append(all, probe{name + p.field, wrap(p.with), without})
		}
	}
	switch t.Kind() {
	case reflect.Pointer:
		return probes(t.Elem())
	case reflect.Struct:
		if t.NumField() == 0 {
			return []probe{{with: object{}}}
		}
		for field := range t.Fields() {
			switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
			case name == "-" || !field.IsExported():
			case field.Anonymous && name == "":
				all = append(all, probes(field.Type)...)
			default:
				name = cmp.Or(name, field.Name)
				descend("/"+name, field.Type, func(v any) any { return object{name: v} })
			}
		}
	case reflect.Slice, reflect.Array:
		descend("", t.Elem(), func(v any) any { return []any{v, v} })
	case reflect.Map:
		descend("", t.Elem(), func(v any) any { return object{"default": v} })
	case reflect.String:
		return []probe{{with: "x"}}
	case reflect.Bool:
		return []probe{{with: true}}
	default:
		return []probe{{with: 1}}
	}
	return all
}

// classify returns the fields of a type that decode does not know, and those that it takes and drops.
func classify[Docker any](t *testing.T, decode func([]byte) (ours any, unsupported []string, err error)) (unknown, dropped []string) {
	t.Helper()
	encode := func(value any) []byte {
		body, err := json.Marshal(value)
		must(t, err)
		return body
	}
	for _, p := range probes(reflect.TypeFor[Docker]()) {
		with, unsupported, err := decode(encode(p.with))
		if problem.Is(err, "unknown_field") {
			unknown = append(unknown, p.field)
			continue
		}
		without, _, otherErr := decode(encode(p.without))
		must(t, errors.Join(err, otherErr))
		if len(unsupported) == 0 && reflect.DeepEqual(with, without) {
			dropped = append(dropped, p.field)
		}
	}
	return unknown, dropped
}

func readCreate(body []byte) (any, []string, error) {
	r := &createRequest{}
	err := r.config().decode(body)
	return r, r.unsupported, err
}

func wantFields(t *testing.T, what string, got []string, want string) {
	t.Helper()
	if diff := gocmp.Diff(slices.Sorted(strings.FieldsSeq(want)), slices.Sorted(slices.Values(got))); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// When Docker's library gains a field this fails, until the door reads it, names it as unsupported, or ignores it here.
func TestEveryDockerFieldIsClassified(t *testing.T) {
	t.Parallel()
	unknown, dropped := classify[engine.CreateRequest](t, readCreate)
	wantFields(t, "unclassified in create", unknown, "")
	wantFields(t, "ignored in create", dropped, `/ExposedPorts /ArgsEscaped /OnBuild /Shell /HostConfig/ContainerIDFile /HostConfig/Init
		/HostConfig/Devices/PathInContainer /HostConfig/Devices/CgroupPermissions /HostConfig/Mounts/Consistency /HostConfig/Mounts/BindOptions/NonRecursive
		/HostConfig/Mounts/ClusterOptions`) // the last has no members yet

	unknown, dropped = classify[engine.ExecOptions](t, func(body []byte) (any, []string, error) {
		r, err := decodeExec(body)
		return r, nil, err
	})
	wantFields(t, "unclassified in exec", unknown, "")
	wantFields(t, "ignored in exec", dropped, "/Detach")

	unknown, dropped = classify[engine.ExecStartOptions](t, func(body []byte) (any, []string, error) {
		start := &execStart{}
		return start, nil, start.decode(body)
	})
	wantFields(t, "unclassified or ignored in an exec's start", append(unknown, dropped...), "")
}

func TestANewDockerFieldIsDetected(t *testing.T) {
	t.Parallel()
	type later struct {
		engine.Config
		Novel      bool
		HostConfig struct {
			Mounts []struct{ BindOptions *struct{ IDMap []string } }
		}
	}
	unknown, _ := classify[later](t, readCreate)
	wantFields(t, "unclassified", unknown, "/Novel /HostConfig/Mounts/BindOptions/IDMap")
}

func TestTheManualListsTheEndpoints(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../../../docs/docker.md")
	must(t, err)
	var listed, served []string
	for _, row := range regexp.MustCompile("(?m)^\\| `(/[^`]+)` \\| ([A-Z, ]+) \\|").FindAllStringSubmatch(string(manual), -1) {
		for method := range strings.SplitSeq(row[2], ", ") {
			listed = append(listed, method+row[1])
		}
	}
	for _, e := range new(door).listEndpoints() {
		served = append(served, e.method+e.pattern)
	}
	wantFields(t, "endpoints", listed, strings.Join(served, " "))
}
