package e2b

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
)

func (k *call) readBody() ([]byte, error) {
	body, err := rest.ReadBody(k.Request(), request.MaxBodyBytes)
	if problem.Is(err, "request_too_large") {
		err = problem.New(http.StatusRequestEntityTooLarge, "request_too_large", "the request is larger than 1 MiB; send input in smaller pieces, or as a file with files.write")
	}
	return body, err
}

// readJSON takes an empty body as an empty object.
func (k *call) readJSON(into any) error {
	body, err := k.readBody()
	if err != nil {
		return err
	}
	return k.decode(body, into)
}

func (k *call) decode(body []byte, into any) error {
	return k.share.Compute(k.ctx, func() error { return decode(body, into) })
}

// decode is as strict as [request.Decode].
func decode(body []byte, into any) error {
	if len(body) == 0 {
		return nil
	}
	err := request.Decode(body, into)
	if p, ok := errors.AsType[*problem.Error](err); ok && p.Code == "unknown_field" {
		return errUnknownField(p.Field)
	}
	return err
}

func errUnknownField(field string) error {
	return problem.New(http.StatusBadRequest, "unknown_field", "%s is not an option that Sallyport knows, so it cannot be honoured; leave it out", field).At(field)
}

// otherFields holds the members of an object that its type does not name. The SDKs send some with their defaults.
type otherFields map[string]jsontext.Value

// check refuses the first that is set. unserved has the plural name and the alternative of those that are known.
func (fields otherFields) check(parent string, unserved map[string][2]string) error {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		value := fields[name].Clone()
		if value.Compact() == nil && slices.Contains([]string{"null", "false", "0", `""`, "[]", "{}"}, string(value)) {
			continue
		}
		if known, ok := unserved[name]; ok {
			return notServed(known[0], known[1]).At(parent + "/" + name)
		}
		return errUnknownField(parent + "/" + problem.Shorten(name))
	}
	return nil
}

// maxTimeoutSeconds is the most that the protocol's field holds.
const maxTimeoutSeconds = 1<<31 - 1

// parseTimeout returns 0 for one that is not set.
func parseTimeout(seconds *int64) (time.Duration, error) {
	if seconds == nil {
		return 0, nil
	}
	if *seconds < 1 || *seconds > maxTimeoutSeconds {
		return 0, problem.Invalid("/timeout", "want from 1 to %d seconds; to end a sandbox now, kill it", maxTimeoutSeconds)
	}
	return time.Duration(*seconds) * time.Second, nil
}
