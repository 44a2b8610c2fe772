package core

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/remotebundle"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
	"github.com/sallyport-dev/sallyport/policies/site"
)

// startWait is how long a start waits for the bundle's server, if there is a last good bundle to start with.
const startWait = 5 * time.Second

// bundlePoller fetches a bundle apart from the reloads, so that a slow server delays none of them.
type bundlePoller struct {
	source   remotebundle.Source
	interval time.Duration
	latest   atomic.Pointer[fetchResult]

	// last is the last bundle that was fetched, good or not, and faults has the failures since then.
	last   remotebundle.Bundle
	faults map[string]bool
}

// fetchResult is an archive or an error. Its number changes only if it is news.
type fetchResult struct {
	number  int
	archive []byte
	err     error
}

// poll publishes a bundle that has changed, the end of an outage, and each kind of failure once in an outage.
func (p *bundlePoller) poll(ctx context.Context) {
	fetched, err := p.source.Fetch(ctx, p.last)
	before := p.latest.Load()
	next := &fetchResult{number: before.number + 1, archive: fetched.Archive, err: err}
	if err != nil {
		if !p.faults[err.Error()] {
			p.faults[err.Error()] = true
			p.latest.Store(next)
		}
		return
	}
	if before.err != nil || !bytes.Equal(before.archive, fetched.Archive) {
		p.latest.Store(next)
	}
	p.last = fetched
	clear(p.faults)
}

// run polls until ctx ends. If the start had no answer, it tries again at once.
func (p *bundlePoller) run(ctx context.Context) {
	if p.latest.Load().err != nil {
		p.poll(ctx)
	}
	for ticks := time.Tick(p.interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			p.poll(ctx)
		}
	}
}

// watchRemoteBundle starts with the server's bundle, or else with the last good one, which is checked in the same way.
func (w *policyWatch) watchRemoteBundle(ctx context.Context, source remotebundle.Source) error {
	c := w.core
	w.remote = &bundlePoller{source: source, interval: time.Duration(c.Config.Policy.BundlePoll), faults: map[string]bool{}}
	w.remote.latest.Store(&fetchResult{})
	wait := remotebundle.Timeout
	if _, err := os.Stat(c.Path(state.LastBundleFile)); err == nil {
		wait = startWait
	}
	first, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	w.remote.poll(first)

	fellBack := false
	r := w.reloader(sourcePolicy, func() (activation, error) {
		activate, err := w.loadFetched()
		if err == nil {
			return activate, nil
		}
		activate, lastErr := w.loadLastBundle()
		if lastErr != nil {
			return nil, fmt.Errorf("%w\nand there is no last good bundle to start with: %w", err, lastErr)
		}
		c.Logger.Warn("starting with the last good bundle", "error", err)
		fellBack = true
		return activate, nil
	}, func() string {
		return fmt.Sprint(w.remote.latest.Load().number, c.fingerprint(c.Config.Policy.BundleKey))
	})
	err := c.watch(ctx, r)
	if r.load = w.loadFetched; fellBack {
		r.loaded = "" // so the first reload records and counts the failure
	}
	return err
}

func (w *policyWatch) loadFetched() (activation, error) {
	latest := w.remote.latest.Load()
	if latest.err != nil {
		return nil, latest.err
	}
	activate, err := w.compileBundle(w.remote.source.String(), latest.archive)
	return func(ctx context.Context) error {
		// The copy comes first. After a crash between the two it is newer than the log knows of, and so still loads.
		saveErr := w.core.ReplaceFile(state.LastBundleFile, latest.archive)
		if saveErr != nil {
			saveErr = fmt.Errorf("the bundle cannot be kept on disk: %w", saveErr)
		}
		return errors.Join(activate(ctx), saveErr)
	}, err
}

func (w *policyWatch) loadLastBundle() (activation, error) {
	archive, err := textfile.ReadRaw(w.core.Path(state.LastBundleFile), remotebundle.MaxBytes)
	if err != nil {
		return nil, err
	}
	return w.compileBundle(state.LastBundleFile, archive)
}

func (w *policyWatch) compileBundle(from string, archive []byte) (activation, error) {
	key, err := w.core.BundleKey()
	if err != nil {
		return nil, err
	}
	revision, err := site.CompileBundle(from, archive, key)
	if err == nil {
		err = w.checkSerial(revision)
	}
	return w.activation(revision, policyDetail{From: from, BundleKey: string(key)}), err
}
