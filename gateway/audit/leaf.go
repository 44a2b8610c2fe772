package audit

import (
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
)

// LeafVersion is the format version of new leaves. Version 1 lacks [Leaf.DryRun],
// [Leaf.Partial], [Leaf.Subject], approvals, chunks and predicates, and is otherwise the same.
const LeafVersion = 2

// The kinds of record.
const (
	KindDecision   = "decision"   // an allow or a denial
	KindOutcome    = "outcome"    // how an allowed action ended; Parent is its decision
	KindChunk      = "chunk"      // the next piece of a large or streamed payload; Parent is the decision
	KindPredicate  = "predicate"  // an attestation's predicate, stored once for all decisions that saw it
	KindRefusal    = "refusal"    // a known caller's request that never reached policy
	KindShadow     = "shadow"     // a candidate policy disagreed; Parent is the decision
	KindApproval   = "approval"   // a person's answer; Parent is the decision that asked for it
	KindDisk       = "disk"       // a snapshot, or the disk of a suspended sandbox, was removed; Parent is its decision
	KindPolicy     = "policy"     // a revision became active, or was rejected
	KindTrust      = "trust"      // image trust changed
	KindConfig     = "config"     // a gateway started with this configuration
	KindToken      = "token"      // a token was made or revoked
	KindSuspension = "suspension" // a principal was suspended or resumed
	KindSandbox    = "sandbox"    // an admin deleted or inspected anyone's sandbox or snapshot; Parent is its decision
	KindKey        = "key"        // the log began, or its key changed
	KindContract   = "contract"   // the contracts changed
	KindValidation = "validation" // a contract's verdict
	KindAccess     = "access"     // payloads were read or exported
	KindErasure    = "erasure"    // payloads were erased
)

// The verdicts of a decision.
const (
	VerdictAllow = "allow"
	VerdictDeny  = "deny"
)

// The actions of an approval record.
const (
	ActionApprove = "approve"
	ActionReject  = "reject"
)

// The actions of a key record.
const (
	ActionBegin   = "begin"   // the first record of a log
	ActionRotate  = "rotate"  // a new key, with the same origin
	ActionRestore = "restore" // a new key and a new origin, after a backup was restored
)

// The actions of an access record.
const (
	ActionRead   = "read"   // one record's payloads; Parent is that record
	ActionReplay = "replay" // the inputs of many decisions
	ActionList   = "list"   // the commands, tags and results of one page of records
	ActionSearch = "search" // one step of a search through code, files and output
	ActionExport = "export"
	ActionBackup = "backup"
)

// The actions of a suspension record.
const (
	ActionSuspend = "suspend"
	ActionResume  = "resume"
)

// The actions of a sandbox record.
const (
	ActionDelete  = "delete"
	ActionChanges = "changes" // the list follows as the chunks of [PayloadChanges]
)

// The actions of an erasure.
const (
	ActionErase  = "erase"  // on request; Parent is the decision
	ActionExpire = "expire" // retention
)

// The outcomes that the log itself may record.
const (
	StatusUnknown    = "unknown"     // the gateway stopped before it recorded the end of the work
	StatusNotStarted = "not_started" // the work was allowed and never began
)

// The names of payloads.
const (
	PayloadInput     = "input"     // the policy input, as JSON
	PayloadMessages  = "messages"  // the verdict with its messages, as JSON
	PayloadCode      = "code"      // the source, as it ran
	PayloadFiles     = "files"     // stdin and the files sent, as JSON
	PayloadOutput    = "output"    // the result with the start of its output, as JSON
	PayloadEnv       = "env"       // a [Variable] for each one that the caller set, as JSON
	PayloadSealed    = "sealed"    // their values, as a JSON object in an age file
	PayloadCaller    = "caller"    // a [Caller], as JSON
	PayloadQuery     = "query"     // the filter of an access record, if it has a tag or text to search for
	PayloadPredicate = "predicate" // an attestation's predicate, as JSON; never erased
	PayloadRevision  = "revision"  // a policy revision; never erased
	PayloadDetail    = "detail"    // the details of any other record, as JSON
)

// The names of the payloads that may be split into chunks. They are raw bytes.
const (
	PayloadUpload   = "upload"   // the body of a put: a file, or an archive at the Docker door
	PayloadDownload = "download" // the files that a get or a collect returned, as a tar archive
	PayloadStdin    = "stdin"
	PayloadStdout   = "stdout"
	PayloadStderr   = "stderr"
	PayloadResults  = "results" // what a cell showed, one JSON object a line
	PayloadChanges  = "changes" // how a disk differs from its image, one JSON object a line
)

// ChunkedPayloads returns the names of the payloads that may be split into chunks.
func ChunkedPayloads() []string {
	return []string{PayloadUpload, PayloadStdin, PayloadStdout, PayloadStderr, PayloadDownload, PayloadResults, PayloadChanges}
}

// What a record can leave out; see [Leaf.Partial].
const (
	PartialEnv      = "env"      // the values of variables; only their sizes and commitments are kept
	PartialSealed   = "sealed"   // the values of variables, except to the holder of the key that they are sealed to
	PartialMasked   = "masked"   // such a value appeared in the output, and was replaced by asterisks
	PartialUpload   = "upload"   // only the upload's size and digest are kept
	PartialDownload = "download" // only the sizes and digests of the returned files are kept
	PartialNetwork  = "network"  // what a connection carried
	PartialSecret   = "secret"   // the value of a secret that the gateway added to a request
	PartialCut      = "cut"      // the middle of output that passed its limit; the caller did not get it either
	PartialChanges  = "changes"  // the end of a list of changes that was too long, or could not be read
	PartialOutput   = "output"   // the end of the output may be missing, since the gateway did not record the end of the work
)

// Leaf is one record of the log. It is permanent, so it holds only identifiers;
// whatever a caller wrote is in a payload, which can be erased.
type Leaf struct {
	Version   int       `json:"v"`
	Kind      string    `json:"kind"`
	ID        string    `json:"id"`
	Time      time.Time `json:"time"`
	Principal string    `json:"principal,omitempty"`
	// Subject is the principal whom a token or a suspension record is about. Principal made the change.
	Subject string `json:"subject,omitempty"`
	Door    string `json:"door,omitempty"`
	Action  string `json:"action,omitempty"`
	// Parent is the record that this one belongs to: the decision of an outcome,
	// or the sandbox or run of an exec, a transfer or a connection.
	Parent  string `json:"parent,omitempty"`
	Verdict string `json:"verdict,omitempty"`
	// Executes marks an allow that was acted on. An outcome must follow it.
	Executes bool `json:"executes,omitempty"`
	// DryRun marks a decision that was only a check, so that nothing ran. Read it with [Leaf.IsDryRun].
	DryRun bool `json:"dry_run,omitempty"`
	// Asked marks a denial that only lacked an approval. Rules are then the rules that asked.
	Asked bool `json:"asked,omitempty"`
	// Approval is the id of the approval that a decision waited for or used, or that a person answered.
	Approval string `json:"approval,omitempty"`
	// Partial names what the record leaves out, such as [PartialEnv].
	Partial []string `json:"partial,omitempty"`
	// Rules and Warnings are the ids of the rules that denied and warned, and Exceptions those of the exceptions used.
	Rules      []string `json:"rules,omitempty"`
	Warnings   []string `json:"warnings,omitempty"`
	Exceptions []string `json:"exceptions,omitempty"`
	// Policy is the revision's digest, and Image the manifest's.
	Policy string `json:"policy,omitempty"`
	Image  string `json:"image,omitempty"`
	// Status is how an outcome ended, or the code of a refusal.
	Status string `json:"status,omitempty"`
	// Offset is where a chunk's bytes begin in the whole payload.
	Offset int64 `json:"offset,omitempty"`
	// Key is the public key that signs from a key record on. Handover is the last
	// checkpoint of the key before it, which names Key in an extension line.
	Key      string `json:"key,omitempty"`
	Handover string `json:"handover,omitempty"`
	// Erases lists the records whose payloads an erasure removed, as ranges of
	// indexes, first and last.
	Erases [][2]int64 `json:"erases,omitempty"`
	// Payloads maps each payload's name to its salted commitment.
	Payloads map[string]string `json:"payloads,omitempty"`
}

// ParseLeaf reads the stored bytes of a leaf. It refuses a version that it does not know.
func ParseLeaf(data []byte) (Leaf, error) {
	var leaf Leaf
	if err := json.Unmarshal(data, &leaf); err != nil {
		return Leaf{}, fmt.Errorf("the leaf is malformed: %w", err)
	}
	if leaf.Version < 1 || leaf.Version > LeafVersion {
		return Leaf{}, fmt.Errorf("the leaf has format version %d, and this program reads up to version %d; use a newer sallyport", leaf.Version, LeafVersion)
	}
	return leaf, nil
}

// Erasable reports whether the payloads of this record may be erased: those that hold
// what a caller sent, what its program printed, or what someone searched them for.
func (l Leaf) Erasable() bool {
	switch l.Kind {
	case KindDecision, KindOutcome, KindChunk, KindRefusal, KindShadow, KindValidation, KindSandbox, KindDisk:
		return true
	}
	return l.Kind == KindAccess && l.Payloads[PayloadQuery] != ""
}

// IsDryRun reports whether a decision was only a check. For a version 1
// leaf this is known only if the verdict was allow.
func (l Leaf) IsDryRun() bool {
	return l.DryRun || l.Kind == KindDecision && l.Verdict == VerdictAllow && !l.Executes
}
