package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os/exec"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/connlimit"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/runner"
)

const (
	reloadInterval = 250 * time.Millisecond
	engineInterval = 5 * time.Second
	sweepInterval  = 30 * time.Second
	pruneInterval  = 6 * time.Hour
	// stopGrace is how long work in hand may go on once a stop is asked for,
	// and replyGrace how long its callers then have to read that it was cancelled.
	stopGrace  = 5 * time.Second
	replyGrace = 3 * time.Second
)

// ServeOptions override the configuration for one [State.Serve]. All may be left out.
type ServeOptions struct {
	Listen          string
	Pool            *int
	TLSCert, TLSKey string
	// UnsafePlainHTTP allows an address other than loopback without TLS.
	UnsafePlainHTTP bool
	// Listening is called with the gateway's URL once it takes requests.
	Listening func(url string)
	// ReplayWorker returns a command that calls [RunReplayWorker]. Without it, authors cannot replay.
	ReplayWorker func(context.Context) *exec.Cmd
}

func (o ServeOptions) apply(c config.Config) (config.Config, error) {
	if o.Listen != "" {
		c.Listen = o.Listen
	}
	if o.Pool != nil {
		c.Pool = *o.Pool
	}
	if o.TLSCert != "" || o.TLSKey != "" {
		c.TLS = config.TLS{Cert: o.TLSCert, Key: o.TLSKey}
	}
	return c, c.Validate()
}

// Serve runs the gateway until ctx ends. It then gives work in hand a few seconds,
// cancels the rest, and returns once every container is removed and its outcome recorded.
func (s *State) Serve(ctx context.Context, o ServeOptions) error {
	settings, err := o.apply(s.config)
	if err != nil {
		return err
	}
	s = &State{dir: s.dir, config: settings, logger: s.logger}
	if err := s.checkPrivate(); err != nil {
		return err
	}
	lock, err := s.lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	listener, url, err := s.listen(o.UnsafePlainHTTP)
	if err != nil {
		return err
	}
	defer listener.Close()
	log, err := s.openLedger(ctx)
	if err != nil {
		return err
	}
	if err := s.resume(ctx, log, o); err != nil {
		return errors.Join(err, log.Close())
	}
	c, err := s.assembleOn(ctx, log, settings.Pool)
	if err != nil {
		return err
	}
	defer c.close()
	c.audit.Replayer = newReplayRunner(o.ReplayWorker)
	handler, err := c.openDoors(ctx)
	if err != nil {
		return err
	}
	replicas, err := c.listenForReplicas()
	if err != nil {
		return err
	}
	c.startHousekeeping()
	if o.Listening != nil {
		o.Listening(url)
	}
	return c.serveHTTP(ctx, listener, replicas, handler)
}

// resume closes what an earlier gateway left open, and records this one's configuration.
func (s *State) resume(ctx context.Context, log *ledger.Ledger, o ServeOptions) error {
	unfinished, err := log.CloseUnfinished(ctx)
	if err != nil {
		return err
	}
	if unfinished > 0 {
		s.logger.Warn("the last gateway did not stop cleanly; its unfinished work is recorded as unknown", "outcomes", unfinished)
	}
	settings, err := s.config.Recordable()
	if err != nil {
		return err
	}
	payloads, err := ledger.Detail(map[string]any{"version": Version(), "config": settings, "unsafe_plain_http": o.UnsafePlainHTTP})
	if err != nil {
		return err
	}
	_, err = log.Append(ctx, ledger.Entry{Leaf: audit.Leaf{Kind: audit.KindConfig, Action: "start", Principal: localPrincipal()}, Payloads: payloads})
	return err
}

func (c *core) openDoors(ctx context.Context) (http.Handler, error) {
	if err := c.trustIssuers(); err != nil {
		return nil, err
	}
	if err := c.startAudit(); err != nil {
		return nil, err
	}
	server := rest.New(rest.Options{
		Desk: c.desk, Router: c.router(), Tokens: c.tokens, Ledger: c.ledger, Audit: c.audit, Metrics: c.metrics.Handler(),
		Ready: c.ready, Version: Version(), Logger: c.logger,
	})
	c.every(rest.ReplySweepInterval, server.SweepReplies)
	validator, validationRoutes, err := c.openContracts(ctx)
	if err != nil {
		return nil, err
	}
	mcpRoutes, err := c.mcpRoutes(validator)
	if err != nil {
		return nil, err
	}
	server.Add(slices.Concat(validationRoutes, mcpRoutes, c.dockerRoutes(), c.consoleRoutes())...)
	return server, nil
}

func (c *core) ready(ctx context.Context) error {
	if err := c.ledger.Healthy(ctx); err != nil {
		return errors.Join(ledger.ErrUnavailable, err)
	}
	if len(c.host.facts().Lacks) > 0 {
		return runner.ErrUnenforced
	}
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	if err := c.engine.Ping(ctx); err != nil {
		return errors.Join(runner.ErrUnavailable, err)
	}
	return nil
}

func (c *core) startHousekeeping() {
	c.exportGauges()
	c.every(reloadInterval, c.policy.poll)
	c.every(reloadInterval, c.trust.poll)
	c.every(engineInterval, c.host.refresh)
	c.background.Go(c.watchNodes)
	// This process holds the folder's lock, so any other's containers are left over.
	c.background.Go(func() { c.swept(c.engine.RemoveOthers(c.running)) })
	c.every(sweepInterval, c.sweep)
	c.every(pruneInterval, c.prune)
	if c.replica != nil {
		c.every(c.replica.Interval(), c.gate.Republish)
	}
}

// serveHTTP also serves the other replicas, unless their listener is nil.
func (c *core) serveHTTP(ctx context.Context, listener, replicas net.Listener, handler http.Handler) error {
	requests, cancelRequests := context.WithCancel(context.Background())
	defer cancelRequests()
	server := &http.Server{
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
		ErrorLog: slog.NewLogLogger(c.logger.Handler(), slog.LevelDebug),
	}
	connlimit.Configure(server)
	failed := make(chan error, 2)
	go func() { failed <- server.Serve(listener) }()
	if replicas != nil {
		go func() { failed <- server.Serve(replicas) }()
	}
	var err error
	select {
	case err = <-failed:
		err = fmt.Errorf("serving: %w", err)
	case <-c.givenUp():
		// Its work has outcomes already, so none of it may go on.
		err = c.replica.Err()
		c.background.Go(c.gate.Close)
	case <-ctx.Done():
	}
	c.logger.Info("stopping")
	shutDown := func(grace time.Duration) {
		ctx, cancel := context.WithTimeout(context.Background(), grace)
		defer cancel()
		_ = server.Shutdown(ctx) // what outlasts the grace is ended next
	}
	shutDown(stopGrace)
	// A caller that has stopped reading must not hold up the end of its program.
	cutOff := time.AfterFunc(stopGrace+replyGrace, func() { _ = server.Close() })
	defer cutOff.Stop()
	c.endWork()
	cancelRequests()
	shutDown(replyGrace)
	_ = server.Close()
	return err
}
