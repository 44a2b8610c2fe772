package wire

import (
	"encoding/json"
	"net"
	"strconv"

	"github.com/sallyport-dev/sallyport/policies"
)

// RequestLine gives the method and the URL of the HTTP request that an input is about, or "". The program chose the text.
func RequestLine(in *policies.Input) string {
	if in.HTTP == nil || in.Connection == nil {
		return ""
	}
	return in.HTTP.Method + " " + in.HTTP.Scheme + "://" + net.JoinHostPort(in.Connection.Host, strconv.Itoa(in.Connection.Port)) + in.HTTP.Path
}

// SecretsOf names the secrets that an HTTP request uses, or for any other action those that its container has.
func SecretsOf(in *policies.Input) []string {
	if in.HTTP != nil {
		return in.HTTP.Secrets
	}
	return in.Spec.Program.Secrets
}

// HTTPStatus returns the status with which a host answered, from the detail of an outcome, or "" if that has none.
func HTTPStatus(detail []byte) string {
	var answer struct {
		Status int `json:"status"`
	}
	if json.Unmarshal(detail, &answer) != nil || answer.Status == 0 {
		return ""
	}
	return strconv.Itoa(answer.Status)
}
