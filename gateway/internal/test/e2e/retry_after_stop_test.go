package e2e

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// engineThatNeverCreates passes all calls on to the real engine, but holds each create until ctx ends, and then fails it.
func engineThatNeverCreates(ctx context.Context, t *testing.T) (host string) {
	t.Helper()
	socket := dockerSocketPath(t)
	listener, err := net.Listen("unix", socket)
	gt.Must(t, err)
	engine := &httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) { p.Out.URL.Scheme, p.Out.URL.Host = "http", "engine" },
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(os.Getenv("DOCKER_HOST"), "unix://"))
		}},
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/containers/create") {
			engine.ServeHTTP(w, r)
			return
		}
		<-ctx.Done()
		w.WriteHeader(http.StatusInternalServerError)
	}))
	gt.Must(t, server.Listener.Close())
	server.Listener = listener
	server.Start()
	t.Cleanup(server.Close)
	return "unix://" + socket
}

// Under the build tag "postgres" the retries go to another replica, and otherwise to the next gateway on the folder.
func TestRetryAfterAGracefulStopRunsWhatNeverBegan(t *testing.T) {
	t.Parallel()
	holding, release := context.WithCancel(t.Context())
	defer release()
	host := engineThatNeverCreates(holding, t)
	dir := gt.NewState(t, gt.Options{Config: "engine: {host: '" + host + "'}\ncapacity: {containers: 4, queue_wait: 5m}\n"})
	g := serveCold(t, dir)
	run := func(c *client.Client, key string) error {
		response, err := c.Run(t.Context(), patient(shell("echo ran")), client.WithIdempotencyKey(key))
		if err == nil {
			wantExit(t, *response.Result, 0, "ran\n")
		}
		return err
	}
	create := func(c *client.Client, key string) error {
		_, err := c.CreateSandbox(t.Context(), client.Request{}, client.WithIdempotencyKey(key))
		return err
	}
	// Whichever of these finds no room waits in the queue; the others are stopped in their cold start.
	requests := map[string]func(*client.Client, string) error{"a": run, "b": create, "c": run, "d": create, "e": run}
	refusals := make(chan error, len(requests))
	for key, send := range requests {
		go func() {
			refusals <- send(g.Agent, key)
			release() // the stop has begun to cancel work
		}()
	}
	gt.Eventually(t, "cold starts and a queued request", func() bool {
		waiting := int(g.Metric("sallyport_queue_waiting"))
		return waiting > 0 && waiting+len(g.Records(audit.Filter{Kind: audit.KindDecision})) == len(requests)
	})
	g.Stop()
	for range requests {
		gt.Problem(t, <-refusals, http.StatusServiceUnavailable, "stopping")
	}

	if gt.DatabaseURL(dir) != "" {
		dir = gt.NewState(t, gt.Options{ReplicaOf: dir})
	} else {
		gt.WriteFile(t, dir+"/config.yaml", "")
	}
	next := serveCold(t, dir)
	for key, send := range requests {
		if err := send(next.Agent, key); err != nil {
			t.Errorf("the retry of %s: %v", key, err)
		}
	}
}
