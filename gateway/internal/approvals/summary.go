package approvals

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/policies"
)

// summarize puts the main parts of a policy input into words. Whatever a caller chose is quoted, so that it cannot pass for anything else.
func summarize(in policies.Input) (fields []client.Field) {
	add := func(name string, values ...string) {
		for _, value := range values {
			if value != "" {
				fields = append(fields, client.Field{Name: name, Value: value})
			}
		}
	}
	program, container := in.Spec.Program, in.Spec.Container
	add("Principal", in.Principal.Name)
	for _, name := range slices.Sorted(maps.Keys(in.Principal.Labels)) {
		add("Label", name+"="+in.Principal.Labels[name])
	}
	add("Action", in.Action+", through the "+in.Door+" door")
	if in.Sandbox != nil {
		add("Sandbox", in.Sandbox.ID)
	}
	if len(program.Args) > 0 {
		add("Command", quote(program.Args...))
		add("Folder", quote(program.WorkDir))
	}
	if c := in.Connection; c != nil {
		add("Connection", net.JoinHostPort(c.Host, strconv.Itoa(c.Port)))
	}
	if sent := in.HTTP; sent != nil {
		add("Request", quote(sent.Method, sent.Path)+" over "+sent.Scheme)
		add("Query names", quote(sent.Query...))
		add("Uses secret", sent.Secrets...)
	}
	if in.Forward != nil {
		add("Port", strconv.Itoa(in.Forward.Port))
	}
	if t := in.Transfer; t != nil {
		add("Transfer", cmp.Or(t.Operation, in.Action)+" "+quote(t.Path))
		for _, entry := range t.Entries {
			text := fmt.Sprintf("%s: %s, %s, mode %o", quote(entry.Path), entry.Type, size(entry.SizeBytes), entry.Mode)
			if entry.Link != "" {
				text += ", to " + quote(entry.Link)
			}
			add("Path", text)
		}
	}
	add("Collects", quote(program.Collect...))
	add("Egress", program.Egress...)
	add("Secret", program.Secrets...)
	for _, port := range program.Ports {
		add("Open port", strconv.Itoa(port))
	}
	for _, m := range container.Mounts {
		add("Mount", fmt.Sprintf("%s at %s, read-only: %t", quote(m.Source), quote(m.Target), m.ReadOnly))
	}
	add("Image", in.Image.Repository+"@"+in.Image.Manifest)
	add("Profile", in.Profile)
	add("Container", fmt.Sprintf("%s tier, user %s, network %s, read-only root: %t",
		container.Isolation, quote(cmp.Or(program.User, container.User)), quote(container.Network), container.ReadOnly))
	add("Capabilities", quote(container.CapAdd...))
	add("Devices", quote(container.Devices...))
	add("Limits", fmt.Sprintf("%s of memory, %g CPUs, %d processes, timeout %v",
		size(container.Limits.MemoryBytes), float64(container.Limits.Millicores)/1000, container.Limits.PIDs, time.Duration(program.Limits.TimeoutMS)*time.Millisecond))
	return fields
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = strconv.Quote(word)
	}
	return strings.Join(quoted, " ")
}
