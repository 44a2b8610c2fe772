package audit

// Erasure is the result of erasing a decision's payloads.
type Erasure struct {
	// Decision is the record that was erased, with all that belongs to it.
	Decision string `json:"decision"`
	// Records counts those that lost payloads. It is 0 if they were erased before.
	Records int `json:"records"`
	// Copies names the logs that a restore replaced and kept in the state folder. They are not erased.
	Copies []string `json:"copies,omitempty"`
}
