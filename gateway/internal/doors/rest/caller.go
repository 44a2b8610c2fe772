package rest

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// maxForwardedFor is how much of the end of X-Forwarded-For is kept. The nearest proxies write the end.
const maxForwardedFor = 256

// traceparent is W3C Trace Context's header. A later version may add to the end.
var traceparent = regexp.MustCompile(`^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(?:-|$)`)

// Caller says who sent a request and from where. Every door makes its caller with it.
// With an error about the request's tags it still returns the rest, so that the refusal can be recorded.
func Caller(r *http.Request, who auth.Principal, door string) (admission.Caller, error) {
	caller := admission.Caller{Principal: who, Door: door}
	// As that standard asks, a header that is malformed is ignored.
	caller.Traceparent = strings.TrimSuffix(traceparent.FindString(r.Header.Get("Traceparent")), "-")
	caller.Address, _, _ = net.SplitHostPort(r.RemoteAddr)
	claimed := strings.Join(r.Header.Values("X-Forwarded-For"), ", ")
	if forwarded(r) {
		// The replica that the caller reached has added the last address.
		at := strings.LastIndex(claimed, ",")
		claimed, caller.Address = claimed[:max(at, 0)], strings.TrimSpace(claimed[at+1:])
	}
	caller.ForwardedFor = strings.ToValidUTF8(claimed[max(len(claimed)-maxForwardedFor, 0):], "")
	tags, err := parseTags(r.Header.Values(client.TagsHeader))
	if err != nil {
		return caller, problem.Invalid(client.TagsHeader, "%v", err)
	}
	caller.Tags = tags
	return caller, nil
}

func parseTags(headers []string) (audit.Tags, error) {
	if len(headers) == 0 {
		return nil, nil
	}
	joined := strings.Join(headers, "&")
	if strings.Count(joined, "&") >= audit.MaxTags {
		return nil, fmt.Errorf("there are more than %d tags", audit.MaxTags)
	}
	query, err := url.ParseQuery(joined)
	if err != nil {
		return nil, errors.New("want pairs written as in a URL's query, such as task=1234&user=ada")
	}
	var pairs []string
	for key, values := range query {
		for _, value := range values {
			if strings.Contains(key, "=") {
				return nil, errors.New(`a tag's key cannot have "="`)
			}
			pairs = append(pairs, key+"="+value)
		}
	}
	return audit.ParseTags(pairs)
}

const callerKey = "caller"

// CallerOf returns the caller of a route that is not public.
func CallerOf(c echo.Context) admission.Caller {
	caller, _ := c.Get(callerKey).(admission.Caller)
	return caller
}
