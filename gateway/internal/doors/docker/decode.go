package docker

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
)

const (
	// maxItems bounds a list of objects.
	maxItems = 64
	// maxSettings bounds the labels of a container, and the variables of an exec.
	maxSettings = 256
	// maxTexts bounds a list of strings. Many short ones take far more memory than their JSON, and a create request is kept.
	maxTexts = 4096
	// maxInteger keeps every number exact in any JSON reader, and every sum of them in range.
	maxInteger = 1 << 50
)

// reader takes one JSON value, found at a JSON pointer. Its errors never quote a value.
type reader func(at string, value jsontext.Value) error

// fields classifies the members of a JSON object. A member that it lacks refuses
// the request unless it is empty, as are those that each new client adds.
type fields map[string]reader

// decode reads a body. Names match by exact case, and none may come twice.
func (f fields) decode(body []byte) error {
	var members map[string]jsontext.Value
	if err := request.Decode(body, &members); err != nil {
		return err
	}
	return f.take("", members)
}

// read is the reader of an object.
func (f fields) read(at string, value jsontext.Value) error {
	var members map[string]jsontext.Value
	if err := into(&members, "an object")(at, value); err != nil {
		return err
	}
	return f.take(at, members)
}

func (f fields) take(at string, members map[string]jsontext.Value) error {
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if read, known := f[name]; known {
			if err := read(at+"/"+name, members[name]); err != nil {
				return err
			}
		} else if err := f.unknown(at, name, members[name]); err != nil {
			return err
		}
	}
	return nil
}

func (f fields) unknown(at, name string, value jsontext.Value) error {
	field := at + "/" + problem.Shorten(name)
	for known := range f {
		if strings.EqualFold(known, name) {
			return problem.New(http.StatusBadRequest, "unknown_field", "%s is not a field; write %s", field, known).At(field)
		}
	}
	if isEmpty(value) {
		return nil
	}
	return problem.New(http.StatusBadRequest, "unknown_field", "%s is set, and is not a field that Sallyport knows there; leave it out", field).At(field)
}

var emptyValue = regexp.MustCompile(`^\s*(null|false|0|""|\[\s*\]|\{\s*\})\s*$`)

func isEmpty(value jsontext.Value) bool { return emptyValue.Match(value) }

// ignored reads a field that changes nothing about what runs.
func ignored(string, jsontext.Value) error { return nil }

// checked decodes a value into target, and then asks valid about it. Want is a format that describes a valid value.
func checked(target any, valid func() bool, want string, args ...any) reader {
	return func(at string, value jsontext.Value) error {
		if json.Unmarshal(value, target) != nil || !valid() {
			return problem.Invalid(at, "want %s", fmt.Sprintf(want, args...))
		}
		return nil
	}
}

func into(target any, want string) reader {
	return checked(target, func() bool { return true }, "%s", want)
}

func text(target *string) reader { return into(target, "a string") }

func boolean(target *bool) reader { return into(target, "true or false") }

func texts(target *[]string) reader {
	return checked(target, func() bool { return len(*target) <= maxTexts }, "an array of at most %d strings", maxTexts)
}

func textMap(target *map[string]string) reader {
	return checked(target, func() bool { return len(*target) <= maxSettings }, "an object of at most %d strings", maxSettings)
}

func integer(target *int64) reader {
	return checked(target, func() bool { return -maxInteger <= *target && *target <= maxInteger }, "a whole number no larger than 2^50, with no fraction or exponent")
}

// words reads an array of strings, or one string as an array of one.
func words(target *[]string) reader {
	return func(at string, value jsontext.Value) error {
		if value.Kind() != '"' {
			return texts(target)(at, value)
		}
		*target = make([]string, 1)
		return text(&(*target)[0])(at, value)
	}
}

// list reads an array of objects.
func list[T any](target *[]T, members func(*T) fields) reader {
	return func(at string, value jsontext.Value) error {
		var items []jsontext.Value
		if json.Unmarshal(value, &items) != nil || len(items) > maxItems {
			return problem.Invalid(at, "want an array of at most %d objects", maxItems)
		}
		*target = make([]T, len(items))
		for i, item := range items {
			if err := members(&(*target)[i]).read(at+"/"+strconv.Itoa(i), item); err != nil {
				return err
			}
		}
		return nil
	}
}

// unsupported names the options that were set and that Sallyport does not
// implement, as "docker run" spells them. Policy denies a container that has any.
type unsupported []string

func (u *unsupported) add(option string) {
	if !slices.Contains(*u, option) {
		*u = append(*u, option)
	}
}

// option reads such a field. The harmless values, in JSON, count as not set.
func (u *unsupported) option(name string, harmless ...string) reader {
	return func(_ string, value jsontext.Value) error {
		if !isEmpty(value) && !slices.Contains(harmless, string(value)) {
			u.add(name)
		}
		return nil
	}
}

// unlessNull reads such a field for which even an empty value is a choice.
func (u *unsupported) unlessNull(name string) reader {
	return func(_ string, value jsontext.Value) error {
		if value.Kind() != 'n' {
			u.add(name)
		}
		return nil
	}
}
