package core

import (
	"context"
	"fmt"

	"github.com/sallyport-dev/sallyport/policies/site"
)

func (w *policyWatch) shadowFingerprint() string {
	folder := w.core.settings.current.Policy.Shadow
	if folder == "" {
		return ""
	}
	return fmt.Sprintf("%q %s", folder, w.core.fingerprint(folder))
}

func (w *policyWatch) loadShadow() (activation, error) {
	folder := w.core.settings.current.Policy.Shadow
	if folder == "" {
		return w.stopShadow, nil
	}
	revision, err := site.Load(w.core.Path(folder))
	return func(ctx context.Context) error {
		if last := w.shadow.Load(); last != nil && last.Digest() == revision.Digest() && folder == w.shadowFolder {
			return nil
		}
		detail := policyDetail{Source: sourceShadow, From: folder, provenance: provenanceOf(ctx, w.core.Path(folder))}
		if err := w.record(ctx, actionShadow, detail, revision); err != nil {
			return err
		}
		w.shadow.Store(revision)
		w.shadowFolder = folder
		w.logLoaded(sourceShadow, revision)
		return nil
	}, err
}

func (w *policyWatch) stopShadow(ctx context.Context) error {
	if w.shadow.Load() == nil {
		return nil
	}
	if err := w.record(ctx, actionShadowOff, policyDetail{Source: sourceShadow, From: w.shadowFolder}, nil); err != nil {
		return err
	}
	w.shadow.Store(nil)
	w.core.Logger.Info("the shadow policy was removed")
	return nil
}
