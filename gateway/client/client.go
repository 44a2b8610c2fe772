// Package client calls a Sallyport gateway, and defines the bodies of its REST API.
// Every refusal by the gateway, a denial included, is a [*Problem].
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// DefaultURL is where a gateway listens unless it is told otherwise.
const DefaultURL = "http://127.0.0.1:8420"

// Client calls one gateway with one token. It is safe for concurrent use.
type Client struct {
	// URL is the gateway's address, such as [DefaultURL].
	URL   string
	Token string
	// TokenSource, if set, gives the token for each call in place of Token, for tokens that are renewed.
	TokenSource func() string
	// Tags go with every call, beside those of a [Request].
	Tags map[string]string
	// HTTP may be nil, for [http.DefaultClient].
	HTTP *http.Client
}

// Bearer returns the token that a call made now would send.
func (c *Client) Bearer() string {
	if c.TokenSource != nil {
		return c.TokenSource()
	}
	return c.Token
}

// TagsHeader gives any call tags, written as in a URL's query: task=1234&user=ada.
const TagsHeader = "Sallyport-Tags"

// SetHeaders gives a request the client's token and tags, in place of any that it has.
func (c *Client) SetHeaders(header http.Header) {
	header.Set("Authorization", "Bearer "+c.Bearer())
	if len(c.Tags) > 0 {
		tags := url.Values{}
		for key, value := range c.Tags {
			tags.Set(key, value)
		}
		header.Set(TagsHeader, tags.Encode())
	}
}

// Option changes one call.
type Option func(*http.Request)

// WithIdempotencyKey makes a retry of the same call safe: it runs at most once.
func WithIdempotencyKey(key string) Option { return withHeader("Idempotency-Key", key) }

func withHeader(name, value string) Option {
	return func(r *http.Request) { r.Header.Set(name, value) }
}

// Run runs a program in a fresh sandbox.
func (c *Client) Run(ctx context.Context, req Request, options ...Option) (Response, error) {
	return call[Response](ctx, c, http.MethodPost, "/v1/runs", req, options...)
}

// Check has a request decided and recorded, and runs nothing. A denial is not an error here.
func (c *Client) Check(ctx context.Context, req Request) (Decision, error) {
	response, err := call[Response](ctx, c, http.MethodPost, "/v1/decisions", req)
	return response.Decision, err
}

// CheckJSON is [Client.Check] for a body that the gateway should see exactly as it is.
func (c *Client) CheckJSON(ctx context.Context, body []byte) (Decision, error) {
	response, err := call[Response](ctx, c, http.MethodPost, "/v1/decisions", bytes.NewReader(body))
	return response.Decision, err
}

// CreateSandbox starts a long-lived sandbox.
func (c *Client) CreateSandbox(ctx context.Context, req Request, options ...Option) (Response, error) {
	return call[Response](ctx, c, http.MethodPost, "/v1/sandboxes", req, options...)
}

// Sandboxes lists the caller's sandboxes that are running or suspended.
func (c *Client) Sandboxes(ctx context.Context) ([]Sandbox, error) {
	list, err := call[SandboxList](ctx, c, http.MethodGet, "/v1/sandboxes", nil)
	return list.Sandboxes, err
}

// Sandbox describes one sandbox, also for a while after it has ended.
func (c *Client) Sandbox(ctx context.Context, id string) (Sandbox, error) {
	reply, err := call[SandboxReply](ctx, c, http.MethodGet, sandboxPath(id), nil)
	return reply.Sandbox, err
}

// Exec runs a program in a sandbox. With req.Background it returns at once, with [Response.Process].
func (c *Client) Exec(ctx context.Context, id string, req Request, options ...Option) (Response, error) {
	return call[Response](ctx, c, http.MethodPost, sandboxPath(id)+"/exec", req, options...)
}

// Cell runs req.Code in a sandbox's Python interpreter, which keeps its variables from one cell to the next.
func (c *Client) Cell(ctx context.Context, id string, req Request, options ...Option) (Response, error) {
	return call[Response](ctx, c, http.MethodPost, sandboxPath(id)+"/cells", req, options...)
}

// DeleteSandbox ends a sandbox.
func (c *Client) DeleteSandbox(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodDelete, sandboxPath(id), nil)
}

func sandboxPath(id string) string { return "/v1/sandboxes/" + url.PathEscape(id) }

// call sends a request and decodes its JSON response.
func call[T any](ctx context.Context, c *Client, method, path string, body any, options ...Option) (reply T, err error) {
	data, err := c.fetch(ctx, method, path, body, options...)
	if err != nil {
		return reply, err
	}
	if err := json.Unmarshal(data, &reply); err != nil {
		return reply, fmt.Errorf("decoding the gateway's response: %w", err)
	}
	return reply, nil
}

// open sends a request and returns the body of its response, which the caller closes.
func (c *Client) open(ctx context.Context, path string) (io.ReadCloser, error) {
	response, err := c.send(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// do sends a request whose response has nothing to say.
func (c *Client) do(ctx context.Context, method, path string, body any, options ...Option) error {
	_, err := c.fetch(ctx, method, path, body, options...)
	return err
}

// fetch sends a request and returns the whole body of its response.
func (c *Client) fetch(ctx context.Context, method, path string, body any, options ...Option) ([]byte, error) {
	response, err := c.send(ctx, method, path, body, options...)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

// send returns a successful response, whose body the caller closes. A body that
// is a reader is sent as it is, and any other as JSON.
func (c *Client) send(ctx context.Context, method, path string, body any, options ...Option) (*http.Response, error) {
	content, isReader := body.(io.Reader)
	if body != nil && !isReader {
		var buffer bytes.Buffer
		encoder := json.NewEncoder(&buffer)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(body); err != nil {
			return nil, err
		}
		content = &buffer
	}
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimRight(c.URL, "/")+path, content)
	if err != nil {
		return nil, err
	}
	c.SetHeaders(request.Header)
	if content != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	for _, option := range options {
		option(request)
	}
	response, err := cmp.Or(c.HTTP, http.DefaultClient).Do(request)
	if err != nil {
		return nil, fmt.Errorf("calling the gateway: %w", err)
	}
	if response.StatusCode/100 == 2 || response.StatusCode == http.StatusSwitchingProtocols {
		return response, nil
	}
	defer response.Body.Close()
	var problem Problem
	if json.NewDecoder(io.LimitReader(response.Body, 16<<20)).Decode(&problem) != nil || problem.Code == "" {
		return nil, fmt.Errorf("%s answered %s, and not as a Sallyport gateway does; check the URL", c.URL, response.Status)
	}
	return nil, &problem
}
