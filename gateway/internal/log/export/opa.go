package export

import (
	"encoding/json"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

// decisionLog is an event of OPA's decision log.
type decisionLog struct {
	Labels      map[string]string `json:"labels"`
	DecisionID  string            `json:"decision_id"`
	Bundles     object            `json:"bundles,omitempty"`
	Path        string            `json:"path"`
	Input       json.RawMessage   `json:"input,omitempty"`
	Result      any               `json:"result"`
	Erased      []string          `json:"erased,omitempty"`
	RequestedBy string            `json:"requested_by"`
	Timestamp   time.Time         `json:"timestamp"`
	// Custom is the member that OPA keeps for a program's own additions.
	Custom custom `json:"custom"`
}

type custom struct {
	DryRun  bool     `json:"dry_run"`
	Partial []string `json:"partial,omitempty"`
}

func newDecisionLog(r audit.Record, origin string) decisionLog {
	event := decisionLog{
		Labels: map[string]string{"app": "sallyport", "id": origin}, DecisionID: r.Leaf.ID, Path: "sallyport/decision",
		Input: r.Payloads[audit.PayloadInput], RequestedBy: r.Leaf.Principal, Timestamp: r.Leaf.Time,
		Custom: custom{DryRun: r.Leaf.IsDryRun(), Partial: r.Leaf.Partial},
	}
	if r.Leaf.Policy != "" {
		event.Bundles = object{"sallyport": object{"revision": r.Leaf.Policy}}
	}
	if r.Erased {
		event.Erased = []string{"/input"}
	}
	if verdict := r.Payloads[audit.PayloadMessages]; verdict != nil {
		event.Result = json.RawMessage(verdict)
		return event
	}
	// The messages were erased, so build the result from the leaf.
	violations := []object{}
	for _, rule := range r.Leaf.Rules {
		violations = append(violations, object{"rule": rule})
	}
	event.Result = object{"allow": r.Leaf.Verdict == audit.VerdictAllow, "violations": violations}
	return event
}
