package config

import (
	"net"
	"time"
)

// addressVariable overrides replica.address, so that replicas can share one file.
const addressVariable = "SALLYPORT_REPLICA_ADDRESS"

// Replica holds the settings of a gateway whose log is in PostgreSQL.
type Replica struct {
	// Address is where the other replicas reach this one. A port of 0 is any free one.
	Address string `yaml:"address"`
	// Listen is where it listens for them, if not at Address.
	Listen string `yaml:"listen"`
	// Lease is how long it may miss heartbeats before the others consider it lost and close its work.
	Lease Duration `yaml:"lease"`
}

func (r Replica) validate(v *validation) {
	host, _, err := net.SplitHostPort(r.Address)
	v.require(err == nil && host != "" && !net.ParseIP(host).IsUnspecified(),
		"replica.address or %s: %q is not a HOST:PORT at which other replicas can reach this one", addressVariable, r.Address)
	_, _, err = net.SplitHostPort(r.Listen)
	v.require(err == nil || r.Listen == "", "replica.listen: %q is not HOST:PORT", r.Listen)
	v.require(r.Lease >= Duration(time.Second), "replica.lease: must be at least 1s")
}
