package config

import (
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/remotebundle"
)

// Policy says where policy comes from, if not from the policies folder.
type Policy struct {
	// Shadow is a candidate folder that is evaluated beside the real policy. A running gateway follows this one setting.
	Shadow string `yaml:"shadow"`
	// Bundle is a signed bundle that is then the only source: a file, or an https:// or oci:// location. BundleKey is its public key.
	Bundle    string `yaml:"bundle"`
	BundleKey string `yaml:"bundle_key"`
	// The rest is for a bundle that is fetched.
	BundlePoll      Duration `yaml:"bundle_poll"`
	BundleCA        string   `yaml:"bundle_ca"`
	BundleTokenFile string   `yaml:"bundle_token_file"`
}

func (p Policy) validate(v *validation) {
	if remotebundle.IsRemote(p.Bundle) {
		_, err := remotebundle.Parse(p.Bundle)
		v.require(err == nil, "policy.bundle: %v", err)
	} else {
		v.require(p.BundleCA == "" && p.BundleTokenFile == "", "policy: bundle_ca and bundle_token_file need a bundle that begins with https:// or oci://")
	}
	v.require(p.BundlePoll >= Duration(time.Second) && p.BundlePoll <= Duration(24*time.Hour), "policy.bundle_poll: must be from 1s to 24h")
}

// redacted leaves out the query of a bundle's URL.
func (p Policy) redacted() Policy {
	if location, err := remotebundle.Parse(p.Bundle); err == nil {
		p.Bundle = location.String()
	}
	return p
}
