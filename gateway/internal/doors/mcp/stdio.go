package mcp

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

// Bridge offers a gateway's tools over a pair of streams, as the holder of the
// client's token, until in ends. It decides nothing itself.
func Bridge(ctx context.Context, gateway *client.Client, version string, in io.ReadCloser, out io.WriteCloser) error {
	httpClient := &http.Client{Transport: authorized{gateway, http.DefaultTransport}, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	if gateway.HTTP != nil && gateway.HTTP.Transport != nil {
		httpClient.Transport = authorized{gateway, gateway.HTTP.Transport}
	}
	identity := &sdk.Implementation{Name: "sallyport", Version: version}
	// Each call has its own connection, so that one failure, or a restart of the gateway, does not end the rest.
	connect := func(ctx context.Context, options *sdk.ClientOptions) (*sdk.ClientSession, error) {
		transport := &sdk.StreamableClientTransport{
			Endpoint: strings.TrimRight(gateway.URL, "/") + path, HTTPClient: httpClient, MaxRetries: -1, DisableStandaloneSSE: true,
			MaxEventSize: -1, // policy bounds a result
		}
		return sdk.NewClient(identity, options).Connect(ctx, transport, nil)
	}
	// REST says more plainly than MCP what is wrong with an address or a token.
	if _, err := gateway.Sandboxes(ctx); err != nil {
		return err
	}
	session, err := connect(ctx, nil)
	if err != nil {
		return fmt.Errorf("connecting to the gateway: %w", err)
	}
	defer session.Close()
	server := sdk.NewServer(identity, &sdk.ServerOptions{Instructions: session.InitializeResult().Instructions})
	for tool, err := range session.Tools(ctx, nil) {
		if err != nil {
			return fmt.Errorf("listing the gateway's tools: %w", err)
		}
		server.AddTool(tool, forward(connect))
	}
	return server.Run(ctx, &sdk.IOTransport{Reader: in, Writer: out})
}

func forward(connect func(context.Context, *sdk.ClientOptions) (*sdk.ClientSession, error)) sdk.ToolHandler {
	return func(ctx context.Context, req *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		params := &sdk.CallToolParams{Name: req.Params.Name}
		if len(req.Params.Arguments) > 0 {
			params.Arguments = req.Params.Arguments
		}
		if token := req.Params.GetProgressToken(); token != nil {
			params.Meta = sdk.Meta{"progressToken": token}
		}
		var result *sdk.CallToolResult
		session, err := connect(ctx, &sdk.ClientOptions{ProgressNotificationHandler: func(_ context.Context, progress *sdk.ProgressNotificationClientRequest) {
			_ = req.Session.NotifyProgress(ctx, progress.Params) // it fails only if the host has left
		}})
		if err == nil {
			defer session.Close()
			result, err = session.CallTool(ctx, params)
		}
		if err != nil {
			return &sdk.CallToolResult{IsError: true, Content: []sdk.Content{&sdk.TextContent{Text: "calling the gateway: " + err.Error()}}}, nil
		}
		// The rest of _meta belongs to the version of the protocol that the bridge speaks with the gateway.
		maps.DeleteFunc(result.Meta, func(key string, _ any) bool { return key != receiptKey })
		return &sdk.CallToolResult{Meta: result.Meta, Content: result.Content, StructuredContent: result.StructuredContent, IsError: result.IsError}, nil
	}
}

// authorized sends each request with the client's token and tags.
type authorized struct {
	as   *client.Client
	next http.RoundTripper
}

func (b authorized) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	b.as.SetHeaders(r.Header)
	return b.next.RoundTrip(r)
}
