// Package gateway opens a state folder, wires the parts of a Sallyport gateway together, and serves it.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os/exec"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/connlimit"
	"github.com/sallyport-dev/sallyport/gateway/internal/core"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/replay"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
)

const (
	// stopGrace is how long work in progress may go on once a stop is asked for,
	// and replyGrace how long its callers then have to read that it was cancelled.
	stopGrace  = 5 * time.Second
	replyGrace = 3 * time.Second
)

// ServeOptions override the configuration for one [Serve]. All may be left out.
type ServeOptions struct {
	// Logger is the operator's log.
	Logger          *slog.Logger
	Listen          string
	Pool            *int
	TLSCert, TLSKey string
	// UnsafePlainHTTP allows an address other than loopback without TLS.
	UnsafePlainHTTP bool
	// Listening is called with the gateway's URL once it takes requests.
	Listening func(url string)
	// ReplayWorker returns a command that runs "sallyport replay-worker". Without it, authors cannot replay.
	ReplayWorker func(context.Context) *exec.Cmd
}

func (o ServeOptions) apply(c config.Config) (config.Config, error) {
	c.Listen = cmp.Or(o.Listen, c.Listen)
	if o.Pool != nil {
		c.Pool = *o.Pool
	}
	if o.TLSCert != "" || o.TLSKey != "" {
		c.TLS = config.TLS{Cert: o.TLSCert, Key: o.TLSKey}
	}
	return c, c.Validate()
}

// server is a core with its doors.
type server struct {
	*core.Core
	audit access.Log
}

// Serve runs the gateway until ctx ends. It then gives work in progress a few seconds,
// cancels the rest, and returns once every container is removed and its outcome recorded.
func Serve(ctx context.Context, dir string, o ServeOptions) error {
	s, err := state.Open(dir, o.Logger)
	if err != nil {
		return err
	}
	if s.Config, err = o.apply(s.Config); err != nil {
		return err
	}
	if err := s.CheckPrivate(); err != nil {
		return err
	}
	lock, err := s.Lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	listener, url, err := listen(s, o.UnsafePlainHTTP)
	if err != nil {
		return err
	}
	defer listener.Close()
	log, err := s.OpenLedger(ctx)
	if err != nil {
		return err
	}
	if err := resume(ctx, s, log, o); err != nil {
		return errors.Join(err, log.Close())
	}
	parts, err := core.OpenToServe(ctx, s, log)
	if err != nil {
		return err
	}
	defer parts.Close()
	if err := parts.StartPools(); err != nil {
		return err
	}
	c := &server{Core: parts, audit: access.Log{Replayer: replay.NewRunner(o.ReplayWorker)}}
	handler, err := c.openDoors(ctx)
	if err != nil {
		return err
	}
	replicas, err := c.listenForReplicas()
	if err != nil {
		return err
	}
	c.StartHousekeeping()
	if o.Listening != nil {
		o.Listening(url)
	}
	return c.serveHTTP(ctx, listener, replicas, handler)
}

// resume closes what an earlier gateway left open, and records this one's configuration.
func resume(ctx context.Context, s *state.Folder, log *ledger.Ledger, o ServeOptions) error {
	unfinished, err := log.CloseUnfinished(ctx)
	if err != nil {
		return err
	}
	if unfinished > 0 {
		s.Logger.Warn("the last gateway did not stop cleanly; its unfinished work is recorded as unknown", "outcomes", unfinished)
	}
	settings, err := s.Config.Recordable()
	if err != nil {
		return err
	}
	payloads, err := ledger.Detail(map[string]any{"version": Version(), "config": settings, "unsafe_plain_http": o.UnsafePlainHTTP})
	if err != nil {
		return err
	}
	_, err = log.Append(ctx, ledger.Entry{Leaf: audit.Leaf{Kind: audit.KindConfig, Action: "start", Principal: state.LocalPrincipal()}, Payloads: payloads})
	return err
}

// serveHTTP also serves the other replicas, unless their listener is nil.
func (c *server) serveHTTP(ctx context.Context, listener, replicas net.Listener, handler http.Handler) error {
	requests, cancelRequests := context.WithCancel(context.Background())
	defer cancelRequests()
	httpServer := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       30 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		BaseContext: func(from net.Listener) context.Context {
			if from == replicas {
				return rest.FromReplicas(requests)
			}
			return requests
		},
		ErrorLog: slog.NewLogLogger(c.Logger.Handler(), slog.LevelDebug),
	}
	connlimit.Configure(httpServer)
	failed := make(chan error, 2)
	go func() { failed <- httpServer.Serve(listener) }()
	// declaredLost is closed when the other replicas have declared this one lost, and recorded outcomes for its work.
	var declaredLost <-chan struct{}
	if replicas != nil {
		declaredLost = c.Replica.Done()
		go func() { failed <- httpServer.Serve(replicas) }()
	}
	var err error
	select {
	case err = <-failed:
		err = fmt.Errorf("serving: %w", err)
	case <-declaredLost:
		// Its work has outcomes already, so none of it may go on.
		err = c.Replica.Err()
		c.Go(func(context.Context) { c.Gate.Close() })
	case <-ctx.Done():
	}
	c.Logger.Info("stopping")
	shutDown := func(grace time.Duration) {
		ctx, cancel := context.WithTimeout(context.Background(), grace)
		defer cancel()
		_ = httpServer.Shutdown(ctx) // what outlasts the grace is ended next
	}
	shutDown(stopGrace)
	// A caller that has stopped reading must not hold up the end of its program.
	cutOff := time.AfterFunc(stopGrace+replyGrace, func() { _ = httpServer.Close() })
	defer cutOff.Stop()
	c.EndWork()
	cancelRequests()
	shutDown(replyGrace)
	_ = httpServer.Close()
	return err
}
