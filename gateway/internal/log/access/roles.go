package access

import (
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
)

// rights are what a role may do with the log. The zero value allows nothing.
type rights struct {
	// everything opens all records and all payloads. Without it, payloads lists
	// the kinds of record that may be seen, each with the payloads that may be read.
	everything bool
	payloads   map[string][]string
	// ownOnly narrows that to the caller's own records.
	ownOnly bool

	overview, replay, export, erase bool
}

func rightsOf(role string) rights {
	switch role {
	case auth.RoleAgent:
		// The input and the details hold host paths and the engine's words.
		own := []string{
			audit.PayloadMessages, audit.PayloadCode, audit.PayloadFiles, audit.PayloadOutput,
			audit.PayloadUpload, audit.PayloadDownload, audit.PayloadStdin, audit.PayloadStdout, audit.PayloadStderr,
		}
		return rights{ownOnly: true, payloads: map[string][]string{
			audit.KindDecision:   own,
			audit.KindOutcome:    own,
			audit.KindChunk:      own,
			audit.KindRefusal:    nil,
			audit.KindValidation: nil,
		}}
	case auth.RoleAuthor:
		// No payload that came of a request: inputs hold arguments and code, and messages quote them.
		return rights{overview: true, replay: true, payloads: map[string][]string{
			audit.KindDecision:   nil,
			audit.KindShadow:     nil,
			audit.KindPolicy:     {audit.PayloadRevision, audit.PayloadDetail},
			audit.KindOutcome:    nil,
			audit.KindRefusal:    nil,
			audit.KindValidation: nil,
			audit.KindErasure:    nil,
		}}
	case auth.RoleAuditor:
		return rights{everything: true, overview: true, replay: true, export: true}
	case auth.RoleAdmin:
		return rights{everything: true, overview: true, replay: true, export: true, erase: true}
	}
	return rights{}
}

// maySee reports whether the caller may know of a record.
func (v View) maySee(leaf audit.Leaf) bool {
	_, listed := v.rights.payloads[leaf.Kind]
	return v.rights.everything || listed && (!v.rights.ownOnly || leaf.Principal == v.who.Name)
}

// mayRead reports whether the caller may read a payload of a kind of record that it sees.
func (v View) mayRead(kind, payload string) bool {
	return v.rights.everything || slices.Contains(v.rights.payloads[kind], payload)
}

// withhold takes from a record the payloads, and their salts, that the caller may not read.
func (v View) withhold(record audit.Record) audit.Record {
	for name := range record.Payloads {
		if !v.mayRead(record.Leaf.Kind, name) {
			delete(record.Payloads, name)
			delete(record.Salts, name)
		}
	}
	return record
}
