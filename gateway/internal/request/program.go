package request

import (
	"cmp"
	"maps"
	"math"
	"net"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

func item(field string, i int) string { return field + "/" + strconv.Itoa(i) }

func member(field, name string) string {
	return field + "/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(problem.Shorten(name))
}

func checkText(field, text string, most int) error {
	if len(text) > most {
		return problem.Invalid(field, "longer than %d bytes", most)
	}
	if strings.ContainsRune(text, 0) {
		return problem.Invalid(field, "holds a NUL character")
	}
	return nil
}

func checkList(field string, list []string) error {
	if len(list) > maxListItems {
		return problem.Invalid(field, "more than %d entries", maxListItems)
	}
	for i, text := range list {
		if err := checkText(item(field, i), text, maxPathBytes); err != nil {
			return err
		}
	}
	return nil
}

// SetProfile names the profile, or leaves it to policy if name is empty.
func (r *Parsed) SetProfile(name string) error {
	r.Facts.Profile = name
	return checkText("/profile", name, maxNameBytes)
}

// SetImage names the image, or the default one if ref is empty.
func (r *Parsed) SetImage(ref string) error {
	r.Facts.Image = ref
	return checkText("/image", ref, maxPathBytes)
}

// SetEnv adds variables to the program's environment.
func (r *Parsed) SetEnv(env map[string]string) error {
	if len(env) > maxVariables {
		return problem.Invalid("/env", "more than %d variables", maxVariables)
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if err := r.SetVariable(name, env[name]); err != nil {
			return err
		}
	}
	return nil
}

// SetVariable adds a variable to the program's environment.
func (r *Parsed) SetVariable(name, value string) error {
	// The name is left out of this error: in "KEY=secret" it holds a value.
	if name == "" || len(name) > maxNameBytes || strings.ContainsAny(name, "=\x00") {
		return problem.Invalid("/env", `a name is empty, longer than %d bytes, or holds "=" or NUL`, maxNameBytes)
	}
	if err := checkText(member("/env", name), value, maxArgumentBytes-len(name)-1); err != nil {
		return err
	}
	r.Env[name] = value
	return nil
}

// parseProcess reads how and where the program runs.
func parseProcess(r *Parsed, body client.Request) (err error) {
	program := &r.Facts.Program
	r.Facts.Background, program.TTY, program.User = body.Background, body.TTY, body.User
	program.StdinStreamed = *cmp.Or(body.StreamStdin, new((body.Background || body.TTY) && body.Stdin == ""))
	if r.TTYSize = body.TTYSize; r.TTYSize != (client.TerminalSize{}) && (!body.TTY || r.TTYSize.Rows == 0 || r.TTYSize.Cols == 0) {
		return problem.Invalid("/tty_size", "this goes with tty, and needs rows and cols, each at least 1")
	}
	program.WorkDir, err = SandboxPath("/cwd", body.Cwd)
	return cmp.Or(err, checkText("/user", body.User, maxNameBytes))
}

// SetPorts names the ports inside the container that may be forwarded.
func (r *Parsed) SetPorts(ports []int) error {
	if len(ports) > maxListItems {
		return problem.Invalid("/ports", "more than %d entries", maxListItems)
	}
	for i, port := range ports {
		if port < 1 || port > math.MaxUint16 {
			return problem.Invalid(item("/ports", i), "want a port from 1 to %d", math.MaxUint16)
		}
	}
	r.Facts.Program.Ports = slices.Compact(slices.Sorted(slices.Values(ports)))
	return nil
}

func parseStdin(r *Parsed, body client.Request) (err error) {
	r.Stdin, err = DecodeBytes("/stdin", "/stdin_encoding", body.Stdin, body.StdinEncoding)
	r.Facts.Program.StdinBytes = int64(len(r.Stdin))
	return err
}

// DecodeBytes reads text in one of the two encodings. The fields are where the text and the encoding's name stand.
func DecodeBytes(field, encodingField, text, encoding string) ([]byte, error) {
	if encoding = strings.ToLower(encoding); encoding == "utf8" {
		encoding = client.EncodingUTF8
	}
	data, err := client.Decode(text, encoding)
	switch {
	case err == nil:
		return data, nil
	case encoding == client.EncodingBase64:
		return nil, problem.Invalid(field, "%v", err)
	}
	return nil, problem.Invalid(encodingField, "%v", err)
}

func parseCollect(r *Parsed, body client.Request) error {
	if err := checkList("/collect", body.Collect); err != nil {
		return err
	}
	for i, given := range body.Collect {
		pattern, err := workspacePath(item("/collect", i), given)
		if err != nil {
			return err
		}
		if _, err := path.Match(pattern, ""); err != nil {
			return problem.Invalid(item("/collect", i), "%q is not a pattern such as out/*.png", problem.Shorten(given))
		}
		r.Facts.Program.Collect = append(r.Facts.Program.Collect, pattern)
	}
	return nil
}

// SetEgress names the host:port pairs that the program may reach.
func (r *Parsed) SetEgress(addresses []string) error {
	if err := checkList("/egress", addresses); err != nil {
		return err
	}
	for i, given := range addresses {
		host, port, ok := HostPort(given)
		if !ok {
			return problem.Invalid(item("/egress", i), "want host:port, such as pkg.example.org:443")
		}
		r.Facts.Program.Egress = append(r.Facts.Program.Egress, net.JoinHostPort(host, strconv.Itoa(port)))
	}
	return nil
}

// SetSecrets names the secrets that the program may use. The gate looks them up.
func (r *Parsed) SetSecrets(names []string) error {
	if err := checkList("/secrets", names); err != nil {
		return err
	}
	for i, name := range names {
		switch {
		case !policies.ValidSecretName(name):
			// It is not quoted, since it may be a key that was sent by mistake.
			return problem.Invalid(item("/secrets", i), "want the name of one of the operator's secrets, in lower case, and not a value")
		case slices.Contains(names[:i], name):
			return problem.Invalid(item("/secrets", i), "the name is given twice")
		}
	}
	r.Facts.Program.Secrets = slices.Clone(names)
	return nil
}

var hostName = regexp.MustCompile(`^([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z][a-z0-9_-]{0,62}$`)

// HostPort splits "host:port" and gives the host its one canonical spelling.
func HostPort(address string) (host string, port int, ok bool) {
	host, portText, err := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil || number == 0 {
		return "", 0, false
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.Unmap().String(), int(number), ip.Zone() == ""
	}
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	return host, int(number), len(host) <= 253 && hostName.MatchString(host)
}
