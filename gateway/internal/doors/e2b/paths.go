package e2b

import (
	"cmp"
	"path"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

// resolve returns the absolute form of a path, which may be relative to the sandbox's home or begin with "~".
func resolve(sandbox client.Sandbox, name string) string {
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = "." + name[1:]
	}
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(cmp.Or(sandbox.Home, runner.Workspace), name)
}

// defaultUser is the SDKs' name for the sandbox's own user.
const defaultUser = "user"

// user is whom a call to a sandbox names to act as, or "" for the sandbox's own. It is no credential.
func (k *call) user() string {
	name, _, _ := k.Request().BasicAuth()
	if name = cmp.Or(k.Request().URL.Query().Get("username"), name); name == defaultUser {
		return ""
	}
	return name
}

// path resolves the path of a file, which only the sandbox's own user can read or write.
func (k *call) path(name string) (string, error) {
	user, own := k.user(), k.description.User
	if user != "" && user != own && (user != "root" || own != "0:0") {
		return "", notServed("files of another user than the sandbox's", "leave user out; for root, ask the operator for a token with the label workspace=true").At("/user")
	}
	return resolve(k.description, name), nil
}

// naming has an error about a file say which.
func naming(name string, err error) error {
	for _, code := range []string{"file_not_found", "file_forbidden", "wrong_file_type"} {
		if problem.Is(err, code) {
			p := problem.From(err)
			p.Detail = problem.Shorten(strings.ToValidUTF8(name, "\uFFFD")) + ": " + p.Detail
			return p
		}
	}
	return err
}
