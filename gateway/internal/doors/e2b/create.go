package e2b

import (
	"bytes"
	"cmp"
	"io"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
)

// home is where the programs that are written for E2B expect to start.
const home = "/home/user"

type createRequest struct {
	Template string            `json:"templateID"`
	Timeout  *int64            `json:"timeout"`
	Metadata map[string]string `json:"metadata"`
	Env      map[string]string `json:"envVars"`
	Secure   *bool             `json:"secure"`
	// Internet is true unless the caller says otherwise, so it is no request for a network.
	Internet *bool `json:"allow_internet_access"`
	Network  struct {
		AllowOut []string `json:"allowOut"`
		// DenyOut changes nothing: what is allowed wins over it, and all else is denied.
		DenyOut []string    `json:"denyOut"`
		Other   otherFields `json:",inline"`
	} `json:"network"`
	AutoPause  bool `json:"autoPause"`
	AutoResume struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	Other otherFields `json:",inline"`
}

const filesOnly = "a pause keeps only the files, so leave keepMemory out or set it to false"

var snapshotID = regexp.MustCompile(`^` + idPattern + `$`)

// translate returns the same request in the terms of REST.
func (r createRequest) translate(templates map[string]config.Template) (body client.Request, options admission.SandboxOptions, err error) {
	timeout, err := parseTimeout(r.Timeout)
	if err = cmp.Or(err, r.checkServed()); err != nil {
		return body, options, err
	}
	name := cmp.Or(r.Template, "base")
	if template, ok := templates[name]; ok {
		body.Image, body.Profile = template.Image, template.Profile
	} else if snapshotID.MatchString(name) {
		body.Snapshot = name
	} else {
		body.Image = name
	}
	if body.Env, body.Tags = r.Env, r.Metadata; timeout > 0 {
		body.TTL = strconv.FormatInt(*r.Timeout, 10) + "s"
	}
	options = admission.SandboxOptions{Template: name, Home: home, Renewable: true, PauseAtExpiry: r.AutoPause, AutoResume: r.AutoResume.Enabled}
	return body, options, allowOut(&body, r.Network.AllowOut)
}

func (r createRequest) checkServed() error {
	if r.Secure != nil && !*r.Secure {
		return notServed("sandboxes that need no access token", "leave secure out").At("/secure")
	}
	ports := [2]string{"public addresses of a sandbox's ports", usePorts}
	return cmp.Or(r.Other.check("", map[string][2]string{
		"volumeMounts":    {"volumes", "send files with files.write, or start from a snapshot"},
		"mcp":             {"MCP servers inside a sandbox", "start one with commands.run, from a signed image that has it"},
		"iam":             {"identity tokens", useSecrets},
		"autoPauseMemory": {"copies of a sandbox's memory", filesOnly},
	}), r.Network.Other.check("/network", map[string][2]string{
		"allowPublicTraffic": ports, "maskRequestHost": ports, "httpsPorts": ports,
		"rules":       {"rules that change requests", useSecrets},
		"egressProxy": {"a sandbox's own proxies", "the operator can set egress.proxy for all sandboxes"},
	}))
}

// allowOut makes egress of hosts, with port 443 unless one is given. A range of addresses would need a network, which is for policy to deny.
func allowOut(body *client.Request, entries []string) error {
	for i, entry := range entries {
		if addresses, err := netip.ParsePrefix(entry); err == nil && addresses.IsSingleIP() {
			entry = addresses.Addr().String()
		} else if err == nil {
			body.Container.Network = new("bridge")
			continue
		}
		if _, _, err := net.SplitHostPort(entry); err != nil {
			entry = net.JoinHostPort(entry, "443")
		}
		if _, _, ok := request.HostPort(entry); !ok {
			field, advice := "/network/allowOut/"+strconv.Itoa(i), "want a host, or HOST:PORT if the port is not 443"
			if strings.Contains(entry, "*") {
				advice = "name each host in full; only the operator's list of allowed hosts can have a wildcard"
			}
			return problem.Invalid(field, "%s", advice)
		}
		body.Egress = append(body.Egress, entry)
	}
	return nil
}

func (d *door) create(k *call) error {
	raw, err := k.readBody()
	var asked createRequest
	if err == nil {
		err = k.decode(raw, &asked)
	}
	if err != nil {
		return err
	}
	body, options, err := asked.translate(d.Settings.Templates)
	if err != nil {
		return err
	}
	k.Request().Body = io.NopCloser(bytes.NewReader(raw))
	if done, err := d.Router.ToSandbox(k.Context, k.who.Principal, body.Snapshot); done {
		return err
	}
	created, err := d.Service.CreateWith(k.ctx, k.who, body, options)
	if err != nil {
		return err
	}
	return d.replyWithAccess(k, http.StatusCreated, *created.Sandbox)
}

// findTemplate says whether a sandbox could be made from a name, by which some frameworks skip a build.
func (d *door) findTemplate(k *call) error {
	name := k.Request().PathValue("alias")
	if _, ok := d.Settings.Templates[name]; !ok {
		usable, err := d.Service.Gate.UsableImages(k.ctx, k.who, []string{name})
		if err != nil {
			return err
		}
		if len(usable) == 0 {
			return problem.New(http.StatusNotFound, "template_not_found", "%q is neither a template of this gateway's nor a signed image that you may use", problem.Shorten(name))
		}
	}
	return rest.Reply(k.Context, http.StatusOK, object{"templateID": name, "public": false})
}
