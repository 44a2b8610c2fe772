// Package docker starts sandboxes on a Docker engine, from 20.10 to 29. It is the only package that talks to the engine.
//
// The engine's request is built from a [runner.Launch] by one pure function. It
// names the image by verified ID, and no setting of the image's takes effect. A
// start is refused with [runner.ErrUnenforced] when the engine cannot enforce what
// was admitted; nothing falls back to weaker isolation.
//
// Everything made here is labelled with its owner, and only what has that label
// is ever removed. A container ends by itself when this process does.
//
// A kept disk is a container that is stopped rather than removed. The engine does not limit its size.
package docker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/docker/docker/client"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/sallyport-dev/sallyport/runner"
)

// The longest that each kind of engine work may take.
const (
	callTimeout     = time.Minute
	loadTimeout     = 30 * time.Minute
	eventTimeout    = 15 * time.Second
	diagnoseTimeout = 10 * time.Second
)

// cacheSize bounds the caches of images and of volumes. A volume that is evicted is left for [Engine.Prune].
const cacheSize = 1024

// Options configures an [Engine].
type Options struct {
	// Host is the engine's address. When empty, it is the one that the docker CLI would use.
	Host string
	// Gateway is the stable identity of the owner of all that the Engine makes.
	Gateway string
	// Runtimes maps an isolation tier to the engine's runtime. Unless they are
	// named here, "container" is runc and "gvisor" is runsc.
	Runtimes map[string]string
	// PlainNetworkNone turns off a shortcut that engines before 28 allow: skipping
	// their network set-up for a container that has none. Isolation is the same.
	PlainNetworkNone bool
	Log              *slog.Logger
}

// Engine is a connection to a Docker engine. It is safe for concurrent use.
type Engine struct {
	api              *client.Client
	endpoint         endpoint
	owner            owner
	runtimes         map[string]string
	skipNetworkSetup bool
	log              *slog.Logger
	flights          singleflight.Group

	facts   atomic.Pointer[engineFacts]
	images  *lru.Cache[string, localImage]      // by manifest digest
	volumes *lru.Cache[string, populatedVolume] // the guests', by manifest digest
	systems *lru.Cache[string, systemFiles]
	trees   *lru.Cache[string, imageTree]
	// claimed has the ids of the disks that this process is running, making or removing.
	claimed sync.Map
}

var _ runner.Backend = (*Engine)(nil)

// Open prepares a connection. The engine need not be up.
func Open(o Options) (*Engine, error) {
	if o.Gateway == "" {
		return nil, errors.New("docker.Options.Gateway is empty; it must name the owner of the containers")
	}
	log := cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	at, err := findEndpoint(o.Host, log)
	if err != nil {
		return nil, err
	}
	api, err := at.newClient()
	if err != nil {
		return nil, fmt.Errorf("the engine's address is not usable: %w; write it like unix:///var/run/docker.sock", err)
	}
	e := &Engine{
		api:              api,
		endpoint:         at,
		owner:            owner{gateway: o.Gateway, instance: rand.Text()},
		runtimes:         map[string]string{runner.IsolationContainer: "runc", runner.IsolationGVisor: "runsc"},
		skipNetworkSetup: !o.PlainNetworkNone,
		log:              log,
	}
	maps.Copy(e.runtimes, o.Runtimes)
	e.images, _ = lru.New[string, localImage](cacheSize) // fails only for a size below 1
	e.volumes, _ = lru.New[string, populatedVolume](cacheSize)
	e.trees, _ = lru.New[string, imageTree](treeCacheSize)
	// A running container keeps the files that it has bound, even when their volume is gone.
	e.systems, _ = lru.NewWithEvict(systemCacheSize, func(_ string, s systemFiles) { e.removeVolume(s.volume.name) })
	return e, nil
}

// Ping reports whether the engine answers.
func (e *Engine) Ping(ctx context.Context) error {
	if _, err := e.api.Ping(ctx); err != nil {
		return fmt.Errorf("%w: %w", runner.ErrUnavailable, err)
	}
	return nil
}

// Close removes the volumes that this Engine filled, and drops its connections.
// Sandboxes should be closed first; a volume still in use is left for [Engine.Prune].
func (e *Engine) Close() error {
	for _, v := range e.volumes.Values() {
		e.removeVolume(v.name)
	}
	e.volumes.Purge()
	e.systems.Purge()
	return e.api.Close()
}

// wrapError adds what was being done to an error, which may be nil. It wraps [runner.ErrUnavailable] if the engine is down.
func (e *Engine) wrapError(doing string, err error) error {
	switch {
	case err == nil:
		return nil
	case client.IsErrConnectionFailed(err):
		e.facts.Store(nil) // it may come back with other settings
		return fmt.Errorf("%w: %s: %w", runner.ErrUnavailable, doing, err)
	}
	return fmt.Errorf("%s: %w", doing, err)
}

// shareCall runs work once for all who ask for the same key at the same time. A
// caller that gives up does not cancel it for the others.
func shareCall[T any](ctx context.Context, e *Engine, key string, limit time.Duration, work func(context.Context) (T, error)) (T, error) {
	flight := e.flights.DoChan(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
		defer cancel()
		return work(ctx)
	})
	select {
	case result := <-flight:
		value, _ := result.Val.(T)
		return value, result.Err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}

// cached returns the cache's value for key. If there is none, one call of populate makes it for all concurrent callers.
func cached[T any](ctx context.Context, e *Engine, cache *lru.Cache[string, T], key string, populate func(context.Context) (T, error)) (T, error) {
	if value, ok := cache.Get(key); ok {
		return value, nil
	}
	return shareCall(ctx, e, key, loadTimeout, func(ctx context.Context) (T, error) {
		if value, ok := cache.Get(key); ok { // an earlier call has just finished
			return value, nil
		}
		value, err := populate(ctx)
		if err == nil {
			cache.Add(key, value)
		}
		return value, err
	})
}
