package suite

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/policies"
)

// Case is an action, the circumstances in which it is asked for, and the verdict
// that a site expects. What a file leaves out is empty.
type Case struct {
	Name string `yaml:"name"`
	File string
	Line int

	// Action is run if it is empty.
	Action string `yaml:"action" parse:"action"`
	// Request is the REST body of a run, create, start, exec, pull or warm.
	Request json.RawMessage
	// Sandbox is the body of the create that made the sandbox in which the action is taken. It is nil for an action that needs none.
	Sandbox json.RawMessage
	// Port is that of a forward, Destination that of a connect, and Transfer that of a put or a get.
	Port        int64        `yaml:"port"`
	Destination *Destination `yaml:"destination"`
	Transfer    *Transfer    `yaml:"transfer"`
	// HTTP makes a connect one request.
	HTTP *HTTP `yaml:"http"`
	// Secrets stand in for those of config.yaml.
	Secrets map[string]Secret `yaml:"secrets"`

	Door      string            `yaml:"door" parse:"door"`
	Principal string            `yaml:"principal" parse:"name"`
	Labels    map[string]string `yaml:"labels"`
	Time      string            `yaml:"time" parse:"time"`
	// Usage has members of [policies.Usage], as JSON. Containers is short for one of them.
	Usage      json.RawMessage
	Containers int64 `yaml:"containers"`
	// Unverified says that the image has no trusted signature.
	Unverified   bool          `yaml:"unverified"`
	Attestations []Attestation `yaml:"attestations"`

	Expect Expectation `yaml:"expect"`
}

// Destination is where a program asks to connect.
type Destination struct {
	Host string `yaml:"host"`
	Port int64  `yaml:"port"`
	// Address is what Host resolves to.
	Address    string `yaml:"address"`
	ServerName string `yaml:"server_name"`
}

// HTTP is a [policies.HTTP].
type HTTP struct {
	Scheme         string   `yaml:"scheme" parse:"scheme"`
	Method         string   `yaml:"method"`
	Path           string   `yaml:"path"`
	Query          []string `yaml:"query"`
	Headers        []string `yaml:"headers"`
	Size           int64    `yaml:"size" parse:"size"`
	Streamed       bool     `yaml:"streamed"`
	WebSocket      bool     `yaml:"websocket"`
	Secrets        []string `yaml:"secrets"`
	Misplaced      []string `yaml:"misplaced"`
	OwnCredentials []string `yaml:"own_credentials"`
}

// Secret is the part of a secret's declaration that policy sees.
type Secret struct {
	Env            string   `yaml:"env"`
	Hosts          []string `yaml:"hosts"`
	OwnCredentials bool     `yaml:"own_credentials"`
}

// Transfer is one file, or with Entries a folder.
type Transfer struct {
	Operation string          `yaml:"operation" parse:"operation"`
	Path      string          `yaml:"path"`
	To        string          `yaml:"to"`
	Size      int64           `yaml:"size" parse:"size"`
	Text      string          `yaml:"text"`
	Entries   []TransferEntry `yaml:"entries"`
}

// TransferEntry is a file, folder or link. Its path is absolute, or relative to that of the transfer.
type TransferEntry struct {
	Path string `yaml:"path"`
	Type string `yaml:"type" parse:"entry"`
	Size int64  `yaml:"size" parse:"size"`
	// Text is what a file that is put holds. It stands in the place of Size.
	Text string `yaml:"text"`
	Link string `yaml:"link"`
	Mode string `yaml:"mode" parse:"text"`
}

// Attestation is a verified statement about the image.
type Attestation struct {
	Type      string `yaml:"type"`
	Predicate any    `yaml:"predicate"`
	// Unread stands in the place of a predicate that is over a size limit.
	Unread bool   `yaml:"unread"`
	Signer Signer `yaml:"signer"`
	Time   string `yaml:"time" parse:"time"`
}

// Signer is a [policies.Signer].
type Signer struct {
	Key     string `yaml:"key"`
	Issuer  string `yaml:"issuer"`
	Subject string `yaml:"subject"`
}

// Expectation is the parts of a verdict that a case checks. A list that is given must match as a whole.
type Expectation struct {
	Allow    *bool    `yaml:"allow"`
	Rules    []string `yaml:"rules"`
	Asks     []string `yaml:"asks"`
	Warnings []string `yaml:"warnings"`
	Profile  string   `yaml:"profile"`
}

// Check compares a verdict with what the case expects. An error in the policy fails any case.
func (c Case) Check(verdict policies.Verdict) Result {
	var mismatches []string
	for _, violation := range verdict.Violations {
		if violation.Rule == policies.RuleError {
			mismatches = append(mismatches, violation.Message)
		}
	}
	if c.Expect.Allow != nil && *c.Expect.Allow != verdict.Allow {
		how := "denied"
		if verdict.Asked() {
			how = "asked about"
		}
		mismatches = append(mismatches, fmt.Sprintf("allow is %t, expected %t (%s by %v)", verdict.Allow, *c.Expect.Allow, how, verdict.Rules()))
	}
	compare := func(what string, findings []policies.Violation, want []string) {
		if got := policies.RuleIDs(findings); want != nil && !slices.Equal(got, slices.Compact(slices.Sorted(slices.Values(want)))) {
			mismatches = append(mismatches, fmt.Sprintf("%s are %v, expected %v", what, got, want))
		}
	}
	compare("rules", verdict.Violations, c.Expect.Rules)
	compare("asks", verdict.Asks, c.Expect.Asks)
	compare("warnings", verdict.Warnings, c.Expect.Warnings)
	if c.Expect.Profile != "" && c.Expect.Profile != verdict.Profile {
		mismatches = append(mismatches, fmt.Sprintf("profile is %s, expected %s", verdict.Profile, c.Expect.Profile))
	}
	return Result{Name: c.Name, File: c.File, Line: c.Line, Passed: len(mismatches) == 0, Detail: strings.Join(mismatches, "\n")}
}
