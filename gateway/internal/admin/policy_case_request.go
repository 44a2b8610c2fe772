package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/core"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/suite"
	"github.com/sallyport-dev/sallyport/runner"
)

// assumedAddress is what a host resolves to unless a case says otherwise. It is set aside for documentation, and policy takes it as public.
const assumedAddress = "203.0.113.1"

// checkCase refuses a case that no caller could bring before policy.
func (a *Admin) checkCase(c suite.Case) error {
	if _, err := a.withSecretsOf(c); err != nil {
		return err
	}
	if _, err := a.caseRequest(c, &admission.Container{}, policies.Allowance{}); err != nil || c.Sandbox == nil {
		return err
	}
	create, err := sandboxCase(c)
	if err != nil {
		return err
	}
	return a.checkCase(create)
}

// sandboxCase is the create that made a case's sandbox, at a time when its principal had used nothing.
// A sandbox with no settings of its own names the host that a connect needs.
func sandboxCase(c suite.Case) (create suite.Case, err error) {
	create = suite.Case{
		Action: policies.ActionCreate, Request: c.Sandbox, Door: c.Door, Principal: c.Principal, Labels: c.Labels,
		Time: c.Time, Unverified: c.Unverified, Attestations: c.Attestations,
	}
	if c.Action == policies.ActionStart {
		create.Door = caseCaller(c).Door
	}
	if c.Destination != nil && string(c.Sandbox) == "{}" {
		create.Request, err = json.Marshal(client.Request{Egress: []string{hostPort(*c.Destination)}, Secrets: secretsSent(c.HTTP)})
	}
	return create, err
}

// caseRequest returns what a door would hand to the gate for a case.
func (a *Admin) caseRequest(c suite.Case, in *admission.Container, allowed policies.Allowance) (req admission.Request, err error) {
	switch c.Action {
	case policies.ActionPut, policies.ActionGet:
		req, err = transferRequest(c.Action, *c.Transfer, in)
	case policies.ActionConnect:
		req, err = a.connectRequest(*c.Destination, c.HTTP, in, allowed)
	case policies.ActionForward:
		req = admission.NewForward(in, int(c.Port))
	case policies.ActionSnapshot:
		req, _ = admission.NewSnapshot(in, allowed.Ceilings.TTLMS) // whether the back end keeps disks is not policy's concern
	default:
		var body client.Request
		if err = request.Decode(c.Request, &body); err == nil {
			req, err = a.bodyRequest(c.Action, body, in)
		}
	}
	if err != nil {
		return req, fmt.Errorf("a gateway would refuse this request before policy saw it: %w", err)
	}
	return req, nil
}

// bodyRequest is [Admin.caseRequest] for an action that has a REST body.
func (a *Admin) bodyRequest(action string, body client.Request, in *admission.Container) (admission.Request, error) {
	switch action {
	case policies.ActionPull:
		if body.Image == "" || !reflect.DeepEqual(body, client.Request{Image: body.Image}) {
			return admission.Request{}, errors.New("a pull has an image, and nothing else")
		}
		return admission.NewPull(body.Image), nil
	case policies.ActionRenew:
		asked := request.New()
		if body.TTL == "" || !reflect.DeepEqual(body, client.Request{TTL: body.TTL}) {
			return admission.Request{}, errors.New("a renew has a ttl, and nothing else")
		} else if err := asked.SetTTL(body.TTL); err != nil {
			return admission.Request{}, err
		}
		return admission.NewRenew(in, *asked.Facts.Limits.TTLMS), nil
	case policies.ActionWarm:
		entry := config.Pool{Image: body.Image, Profile: body.Profile}
		if body.Container.Isolation != nil {
			entry.Isolation = *body.Container.Isolation
		}
		if !reflect.DeepEqual(body, client.Request{Image: body.Image, Profile: body.Profile, Container: client.Container{Isolation: body.Container.Isolation}}) {
			return admission.Request{}, errors.New("the pool asks for an image, a profile and container.isolation, and nothing else")
		}
		example, err := core.WarmExample(a.Parser(), entry)
		return admission.NewWarm(example), err
	case policies.ActionCreate:
		parsed, err := a.Parser().Parse(action, body)
		return admission.NewCreate(parsed, nil), err
	case policies.ActionStart:
		parsed, err := a.Parser().Parse(policies.ActionExec, body)
		return admission.NewStart(in, parsed), err
	case policies.ActionExec:
		parsed, err := a.Parser().Parse(action, body)
		return admission.NewExec(in, parsed), err
	}
	parsed, err := a.Parser().Parse(policies.ActionRun, body)
	return admission.NewRun(parsed), err
}

func hostPort(to suite.Destination) string {
	return net.JoinHostPort(to.Host, strconv.FormatInt(cmp.Or(to.Port, 443), 10))
}

func (a *Admin) connectRequest(to suite.Destination, sent *suite.HTTP, in *admission.Container, allowed policies.Allowance) (admission.Request, error) {
	host, port, ok := request.HostPort(hostPort(to))
	if !ok {
		return admission.Request{}, errors.New("the destination needs a host, and a port from 1 to 65535 unless that is 443")
	}
	fallback := assumedAddress
	if _, err := netip.ParseAddr(host); err == nil {
		fallback = host
	}
	address, err := netip.ParseAddr(cmp.Or(to.Address, fallback))
	if err != nil {
		return admission.Request{}, fmt.Errorf("the destination's address: %w", err)
	}
	connection := policies.Connection{Host: host, Port: port}
	// The gateway neither looks up nor reads from a connection to a host that the sandbox did not name.
	if pair := net.JoinHostPort(host, strconv.Itoa(port)); slices.Contains(in.Spec.Program.Egress, pair) {
		connection.Address, connection.ServerName = address.Unmap().String(), to.ServerName
		connection.Opened = (len(a.Live().SecretsFor(pair)) > 0 || allowed.Opens(pair)) && !a.Live().Egress.IsOpaque(host, port)
	}
	if sent != nil {
		return httpRequest(*sent, connection, in)
	}
	return admission.NewConnect(in, connection), nil
}

func transferRequest(action string, given suite.Transfer, in *admission.Container) (req admission.Request, err error) {
	operation := given.Operation
	changes := operation == policies.OperationMove || operation == policies.OperationDelete
	fixed := map[string]string{policies.OperationChanges: "/", policies.OperationProcesses: "/proc"}[operation]
	unlisted := fixed != "" || operation == policies.OperationStat
	switch {
	case operation != "" && changes != (action == policies.ActionPut):
		return req, fmt.Errorf("%s is no operation of a %s; move and delete are puts, and the others are gets", operation, action)
	case (given.Path == "") == (fixed == ""):
		return req, errors.New(`a transfer has a "path", unless its operation is changes or processes`)
	case (given.To != "") != (operation == policies.OperationMove):
		return req, errors.New(`a transfer has "to" if and only if its operation is move`)
	case given.Entries != nil && (unlisted || given.Size != 0 || given.Text != ""):
		return req, errors.New(`this transfer cannot have "entries"; a folder has them in the place of "size"`)
	case given.Entries == nil && !unlisted && operation != policies.OperationList && operation != policies.OperationWatch:
		given.Entries = []suite.TransferEntry{{Size: given.Size, Text: given.Text}}
	}
	facts := policies.Transfer{Operation: operation}
	if facts.Path, err = request.SandboxPath("/transfer/path", cmp.Or(fixed, given.Path)); err != nil {
		return req, err
	}
	entries, texts := make([]runner.Entry, len(given.Entries)), make([]string, len(given.Entries))
	for i, entry := range given.Entries {
		if texts[i] = entry.Text; entry.Text != "" && (entry.Size != 0 || action != policies.ActionPut || operation != "") {
			return req, errors.New(`only a file that is put has "text", and then has no "size"`)
		}
		if entries[i], err = transferEntry(facts.Path, entry); err != nil {
			return req, err
		}
	}
	if given.To != "" {
		facts.To, err = request.SandboxPath("/transfer/to", given.To)
		for _, moved := range entries {
			moved.Path = facts.To + strings.TrimPrefix(moved.Path, facts.Path)
			entries = append(entries, moved)
		}
	}
	return admission.AssumeTransfer(in, action, facts, entries).AssumeTexts(texts), err
}

func transferEntry(root string, given suite.TransferEntry) (runner.Entry, error) {
	entry := runner.Entry{Path: path.Join(root, given.Path), Size: given.Size + int64(len(given.Text)), Link: given.Link}
	if path.IsAbs(given.Path) {
		entry.Path = path.Clean(given.Path)
	}
	if !request.Within(entry.Path, root) {
		return entry, fmt.Errorf("the entry %q lies outside the transfer's path", given.Path)
	}
	if given.Link != "" {
		given.Type = cmp.Or(given.Type, policies.EntryLink)
	}
	if given.Type == policies.EntryFolder {
		given.Mode = cmp.Or(given.Mode, "755")
	}
	permissions, err := request.ParseMode("/transfer/entries/mode", client.Mode(cmp.Or(given.Mode, "644")))
	entry.Mode = permissions | map[string]fs.FileMode{policies.EntryFolder: fs.ModeDir, policies.EntryLink: fs.ModeSymlink, policies.EntryOther: fs.ModeNamedPipe}[given.Type]
	return entry, err
}
