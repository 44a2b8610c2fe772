package audit

import "time"

// Overview counts the decisions of a period. The pool's warm starts are counted separately.
type Overview struct {
	Since      time.Time `json:"since"`
	Until      time.Time `json:"until"`
	Allows     int64     `json:"allows"`
	Denials    int64     `json:"denials"`
	WarmStarts int64     `json:"warm_starts"`
	// DryRuns counts the decisions marked as such, which the other figures leave out too.
	DryRuns int64 `json:"dry_runs"`
	// Buckets divide the period evenly.
	Buckets []Bucket `json:"buckets"`
	// Each list has up to [MaxLimit] entries, by denials and then by allows, most first.
	// Rules are those that denied or warned,
	// and Exceptions those that were used.
	Rules      []Count `json:"rules"`
	Principals []Count `json:"principals"`
	Exceptions []Count `json:"exceptions"`
}

// Bucket counts the decisions from Start until the next bucket's.
type Bucket struct {
	Start   time.Time `json:"start"`
	Allows  int64     `json:"allows"`
	Denials int64     `json:"denials"`
}

// Count counts the decisions that have one rule, principal or exception.
type Count struct {
	Name    string `json:"name"`
	Allows  int64  `json:"allows"`
	Denials int64  `json:"denials"`
}

// State is the current status of a log.
type State struct {
	Origin  string `json:"origin"`
	Records int64  `json:"records"`
	// Key is the public key as the gateway reports it. To verify, obtain it another way.
	Key        string `json:"key"`
	Checkpoint string `json:"checkpoint"`
	// Unfinished counts the allowed actions that have no outcome yet.
	Unfinished int   `json:"unfinished"`
	Bytes      int64 `json:"bytes"`
	// FreeBytes is -1 on PostgreSQL, whose disk the gateway cannot see.
	FreeBytes int64 `json:"free_bytes"`
	Writable  bool  `json:"writable"`
	// RetentionMS is how long payloads are kept; 0 means for ever.
	RetentionMS int64 `json:"retention_ms"`
	// Forwarding is nil when no sink is configured.
	Forwarding *Forwarding `json:"forwarding"`
	// Witnessing is nil when no witness is configured.
	Witnessing *Witnessing `json:"witnessing"`
}

// Witnessing is how much of the log the configured witnesses have cosigned.
type Witnessing struct {
	// Unwitnessed counts the newest records, which no witness has cosigned yet.
	Unwitnessed int64           `json:"unwitnessed"`
	Witnesses   []WitnessStatus `json:"witnesses"`
}

// WitnessStatus is the latest cosignature of one witness.
type WitnessStatus struct {
	Name string `json:"name"`
	// Lag counts the records that it has not cosigned. Time is zero if it has cosigned none.
	Lag  int64     `json:"lag"`
	Time time.Time `json:"time,omitzero"`
	// Problem says why the last attempt failed, if it did.
	Problem string `json:"problem,omitempty"`
}

// Forwarding is the status of forwarding to the sink.
type Forwarding struct {
	// Lag counts the records that the sink has not yet accepted.
	Lag int64 `json:"lag"`
	// Failing is set while the last attempt has failed.
	Failing bool `json:"failing"`
}
