package config

import (
	"net/url"
	"time"
)

// Approvals holds the settings for requests that a person must approve.
type Approvals struct {
	// TTL is the time from the question until an approval can no longer be answered or used.
	TTL     Duration `yaml:"ttl"`
	Webhook Forward  `yaml:"webhook"`
	// GatewayURL is the gateway's address for people, for the link in an announcement.
	GatewayURL string `yaml:"gateway_url"`
}

func (a Approvals) validate(v *validation) {
	v.require(a.TTL >= Duration(time.Second) && a.TTL <= Duration(7*24*time.Hour), "approvals.ttl: must be from 1s to 7d")
	v.require(a.Webhook.URL != "" || a.Webhook == (Forward{}), "approvals.webhook.url: name the sink")
	u, err := url.Parse(a.GatewayURL)
	v.require(a.GatewayURL == "" || err == nil && u.Host != "" && u.User == nil && (u.Scheme == "https" || u.Scheme == "http"),
		"approvals.gateway_url: write it like https://sallyport.example.org")
}
