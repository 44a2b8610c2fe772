// Package mcp is the Model Context Protocol door. It keeps no session: each call
// carries its bearer token, and goes through the gate like a REST request.
// A denial or any other refusal is a tool result, so that the model reads it and can act.
package mcp

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"sync"

	"github.com/labstack/echo/v4"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/approvals"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/contracts"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

const instructions = "Runs code in fresh, isolated containers with no network. Use run_code for one program, create_sandbox with " +
	"exec_in_sandbox when files must last between programs, and run_cell when Python's variables must. A denial names each rule and " +
	"how to change the request; describe says what you may ask for."

const path = "/mcp"

// envelopeBytes is the room for JSON-RPC around the largest request.
const envelopeBytes = 16 << 10

// Options configures the door.
type Options struct {
	Service   *sandboxes.Service
	Approvals *approvals.Service
	Router    rest.Router
	Validator *contracts.Validator
	Version   string
	Settings  config.MCP
	Issuers   []config.Issuer
}

type door struct {
	Options
	server *sdk.Server
	// plain responds with JSON, and streaming with server-sent events, which alone can carry progress.
	plain, streaming http.Handler
}

// call is the HTTP request that a tool call came in.
type call struct {
	// ctx ends when the client leaves, which the SDK's own context does not in every version of the protocol.
	ctx    context.Context
	caller admission.Caller
	// endTurn ends the turn in which the SDK parses the message. It may be called again.
	endTurn func()
}

type callKey struct{}

// Routes returns the route of the streamable HTTP transport and, if there is an issuer to name, that of its OAuth metadata.
func Routes(options Options) []rest.Route {
	d := &door{Options: options, server: sdk.NewServer(
		&sdk.Implementation{Name: "sallyport", Version: options.Version},
		&sdk.ServerOptions{Instructions: instructions, Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}}},
	)}
	d.addTools()
	d.plain, d.streaming = d.newHandler(true), d.newHandler(false)
	route := rest.Route{
		Path: path, Summary: "The Model Context Protocol, over streamable HTTP", Door: admission.DoorMCP,
		Roles: []string{auth.RoleAgent}, Reply: rest.Raw("application/json"), Streams: true, Handle: d.handle,
	}
	servers := authorizationServers(options.Issuers)
	if len(servers) == 0 {
		return []rest.Route{route}
	}
	route.ResourceMetadata = metadataPath
	return []rest.Route{route, metadataRoute(servers, options.Settings.Scopes)}
}

func (d *door) newHandler(jsonResponse bool) http.Handler {
	return sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return d.server }, &sdk.StreamableHTTPOptions{
		Stateless: true, JSONResponse: jsonResponse, MaxRequestBodyBytes: request.MaxBodyBytes + envelopeBytes,
		// This check of Host would refuse a reverse proxy on loopback. checkOrigin does its job.
		DisableLocalhostProtection: true,
	})
}

func (d *door) handle(c echo.Context, who auth.Principal) error {
	r := c.Request()
	if err := checkOrigin(r.Header, d.Settings.AllowedOrigins); err != nil {
		return err
	}
	called, sandboxID, err := d.readBody(c)
	if err != nil {
		return err
	}
	if forwarded, err := d.Router.ToSandbox(c, who, sandboxID); forwarded {
		return err
	}
	handler := d.plain
	if called.wantsProgress() {
		handler = d.streaming
		c.Response().Header().Set("X-Accel-Buffering", "no")
	}
	end, err := admission.ShareOf(r.Context()).Turn(r.Context())
	if err != nil {
		return err
	}
	end = sync.OnceFunc(end)
	defer end()
	c.Response().Before(end)
	ctx := context.WithValue(r.Context(), callKey{}, call{r.Context(), rest.CallerOf(c), end})
	return serve(handler, c.Response(), r.WithContext(ctx))
}

// add declares a tool whose arguments are an Args, less the fields in without.
// They are decoded as strictly as a REST body.
func add[Args any](d *door, tool sdk.Tool, without []string, do func(context.Context, admission.Caller, Args) (*sdk.CallToolResult, error)) {
	tool.InputSchema = inputSchema(reflect.TypeFor[Args](), without)
	d.server.AddTool(&tool, func(ctx context.Context, req *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		from, ok := ctx.Value(callKey{}).(call)
		if !ok {
			return nil, errors.New("the call has no authenticated caller")
		}
		from.endTurn()
		defer reportProgress(ctx, req)()
		var args Args
		var result *sdk.CallToolResult
		var err error
		if raw := req.Params.Arguments; len(raw) > 0 && string(raw) != "null" {
			err = admission.ShareOf(from.ctx).Compute(from.ctx, func() error { return request.Decode(raw, &args) })
		}
		if err == nil {
			result, err = do(from.ctx, from.caller, args)
		}
		if err != nil {
			result = refusal(wire.Problem(d.Service.Gate.Refuse(from.ctx, from.caller, "tool "+tool.Name, err)))
		}
		if in, ok := any(args).(interface{ sandboxID() string }); ok {
			addNotice(result, d.Service.Resumed(from.caller.Name, in.sandboxID(), true))
		}
		return result, nil
	})
}
