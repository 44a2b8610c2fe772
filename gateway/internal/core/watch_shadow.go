package core

import (
	"context"
	"errors"
	"fmt"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/policies/site"
)

// shadowSetting reads policy.shadow as config.yaml has it now.
func (w *policyWatch) shadowSetting() (string, error) {
	settings, err := config.Load(w.core.Path(state.ConfigFile))
	return settings.Policy.Shadow, err
}

func (w *policyWatch) shadowFingerprint() string {
	folder, err := w.shadowSetting()
	if err != nil || folder == "" {
		return fmt.Sprint(err)
	}
	return fmt.Sprintf("%q %s", folder, w.core.fingerprint(folder))
}

func (w *policyWatch) loadShadow() (activation, error) {
	folder, err := w.shadowSetting()
	if err != nil {
		// The cause may quote any setting, and authors can read a policy record.
		w.core.Logger.Error("config.yaml does not load, and a restart would fail", "error", err)
		return nil, errors.New("config.yaml does not load, so policy.shadow is unchanged; the server log has the cause")
	}
	if folder == "" {
		return w.stopShadow, nil
	}
	revision, err := site.Load(w.core.Path(folder))
	return func(ctx context.Context) error {
		if last := w.shadow.Load(); last != nil && last.Digest() == revision.Digest() && folder == w.shadowFolder {
			return nil
		}
		if err := w.record(ctx, actionShadow, policyDetail{Source: sourceShadow, From: folder}, revision); err != nil {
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
