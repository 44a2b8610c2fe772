package access

import (
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
)

// permissions are what a role may do with the log. The zero value allows nothing.
type permissions struct {
	// everything allows all records and all payloads. Without it, payloads lists
	// the kinds of record that may be seen, each with the payloads that may be read.
	everything bool
	payloads   map[string][]string
	// ownOnly narrows that to the caller's own records.
	ownOnly bool

	overview, replay, export, erase bool
}

func permissionsOf(role string) permissions {
	switch role {
	case auth.RoleAgent:
		// The input and the details hold host paths and the engine's error messages.
		own := append(audit.ChunkedPayloads(), audit.PayloadMessages, audit.PayloadCode, audit.PayloadFiles, audit.PayloadOutput, audit.PayloadCaller)
		return permissions{ownOnly: true, payloads: map[string][]string{
			audit.KindDecision:   own,
			audit.KindOutcome:    own,
			audit.KindChunk:      own,
			audit.KindDisk:       own,
			audit.KindRefusal:    {audit.PayloadCaller},
			audit.KindValidation: {audit.PayloadCaller},
		}}
	case auth.RoleAuthor:
		// No payload that comes from a request: inputs hold arguments and code, and messages quote them.
		return permissions{overview: true, replay: true, payloads: map[string][]string{
			audit.KindDecision:   nil,
			audit.KindShadow:     nil,
			audit.KindApproval:   nil,
			audit.KindPolicy:     {audit.PayloadRevision, audit.PayloadDetail},
			audit.KindOutcome:    nil,
			audit.KindRefusal:    nil,
			audit.KindValidation: nil,
			audit.KindErasure:    nil,
		}}
	case auth.RoleAuditor:
		return permissions{everything: true, overview: true, replay: true, export: true}
	case auth.RoleAdmin:
		return permissions{everything: true, overview: true, replay: true, export: true, erase: true}
	}
	return permissions{}
}

// maySee reports whether the caller may know of a record.
func (v View) maySee(leaf audit.Leaf) bool {
	_, listed := v.permissions.payloads[leaf.Kind]
	return v.permissions.everything || listed && (!v.permissions.ownOnly || leaf.Principal == v.who.Name)
}

// mayRead reports whether the caller may read a payload of a kind of record that it sees.
func (v View) mayRead(kind, payload string) bool {
	return v.permissions.everything || slices.Contains(v.permissions.payloads[kind], payload)
}

// withhold removes from a record the payloads, and their salts, that the caller may not read.
func (v View) withhold(record audit.Record) audit.Record {
	for name := range record.Payloads {
		if !v.mayRead(record.Leaf.Kind, name) {
			delete(record.Payloads, name)
			delete(record.Salts, name)
		}
	}
	return record
}
