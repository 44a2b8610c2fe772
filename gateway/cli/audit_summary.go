package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/summary"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/policies"
)

const (
	maxShownPayload = 2 << 20
	// maxShownLines is how much of each stream a summary has.
	maxShownLines = 40
)

// outcome returns the record's outcome, or the record if it is one; the zero record if there is none.
func (s shownRecord) outcome() audit.Record {
	for _, r := range append([]audit.Record{s.Record}, s.Related.Records...) {
		if r.Leaf.Kind == audit.KindOutcome {
			return r
		}
	}
	return audit.Record{}
}

// print writes a summary, the code and the start of the output. With full it then writes every payload.
func (s shownRecord) print(w io.Writer, full bool) {
	for _, field := range s.fields() {
		if field[1] != "" {
			fmt.Fprintf(w, "%s\t%s\n", field[0], printable(field[1]))
		}
	}
	var verdict struct{ Violations, Asks, Warnings []client.Violation }
	if json.Unmarshal(s.Payloads[audit.PayloadMessages], &verdict) == nil && len(verdict.Violations)+len(verdict.Asks)+len(verdict.Warnings) > 0 {
		fmt.Fprintln(w, "\npolicy said:")
		printViolations(w, "", slices.Concat(verdict.Violations, verdict.Asks))
		printViolations(w, "warning ", verdict.Warnings)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Variables)) {
		fmt.Fprintf(w, "\nvariable %s:", printable(name))
		printBlock(w, s.Variables[name])
	}
	records, folded := []audit.Record{s.Record}, []string{}
	if outcome := s.outcome(); outcome.Leaf.ID != "" && outcome.Leaf.ID != s.Leaf.ID {
		records = append(records, outcome)
	}
	for _, r := range records {
		folded = append(folded, printPayloads(w, r, full)...)
	}
	if !full {
		printOutput(w, s.outcome())
	}
	if len(folded) > 0 {
		fmt.Fprintf(w, "\nother payloads: %s\n  --full prints them\n", printable(strings.Join(folded, " ")))
	}
	if len(s.Streams) > 0 {
		fmt.Fprintf(w, "\nraw payloads: %s\n  --payload NAME writes all that the log holds\n", printable(strings.Join(s.Streams, " ")))
	}
	if len(s.Related.Records) > 0 {
		fmt.Fprintln(w, "\nrelated records:")
		printRecordTable(w, s.Related.Records)
	}
	if s.Related.Next != "" {
		fmt.Fprintf(w, "there are more; see audit list --parent %s\n", printable(s.Leaf.ID))
	}
}

func (s shownRecord) fields() [][2]string {
	l, record, outcome := s.Leaf, s.Record, s.outcome()
	record.Summary = summary.Of(record, outcome)
	caller, _ := s.Caller() // --full shows one that is malformed
	fields := [][2]string{
		{"id", l.ID}, {"kind", l.Kind}, {"time", l.Time.Format(time.RFC3339Nano)}, {"principal", l.Principal}, {"about", l.Subject},
		{"door", l.Door}, {"action", l.Action}, {"command", recordCommand(record)}, {"result", recordResult(record)},
		{"tags", strings.Join(caller.Tags.Pairs(), " ")}, {"from", caller.Address}, {"forwarded for", caller.ForwardedFor}, {"token", caller.Token},
		{"traceparent", caller.Traceparent}, {"parent", l.Parent}, {"approval", l.Approval}, {"warnings", strings.Join(l.Warnings, " ")},
		{"exceptions", strings.Join(l.Exceptions, " ")}, {"policy", l.Policy}, {"image", l.Image}, {"key", l.Key}, {"index", fmt.Sprint(s.Index)},
	}
	var in policies.Input
	if json.Unmarshal(s.Payloads[audit.PayloadInput], &in) != nil {
		return fields // it has none, or the role may not read it
	}
	fields = append(fields, [2]string{"request", wire.RequestLine(&in)}, [2]string{"secrets", strings.Join(wire.SecretsOf(&in), " ")})
	if in.HTTP != nil {
		fields = append(fields, [2]string{"answer", wire.HTTPStatus(outcome.Payloads[audit.PayloadDetail])})
	}
	return fields
}

// printPayloads returns the names of those that it leaves for --full.
func printPayloads(w io.Writer, r audit.Record, full bool) (folded []string) {
	for _, name := range slices.Sorted(maps.Keys(r.Leaf.Payloads)) {
		payload, present := r.Payloads[name]
		if !full && present && name != audit.PayloadCode && name != audit.PayloadDetail && name != audit.PayloadQuery {
			folded = append(folded, name)
			continue
		}
		fmt.Fprintf(w, "\n%s:", printable(name))
		switch {
		case r.Erased:
			fmt.Fprintln(w, " erased")
		case !present:
			fmt.Fprintln(w, " not shown to your role")
		case name == audit.PayloadRevision, name == audit.PayloadSealed, r.Leaf.Kind == audit.KindChunk, len(payload) > maxShownPayload:
			fmt.Fprintf(w, " %d bytes; --payload %s writes them\n", len(payload), printable(name))
		default:
			if indented := new(bytes.Buffer); name != audit.PayloadCode && json.Indent(indented, payload, "", "  ") == nil {
				payload = indented.Bytes()
			}
			printBlock(w, string(payload))
		}
	}
	return folded
}

func printOutput(w io.Writer, outcome audit.Record) {
	var output wire.Output
	if json.Unmarshal(outcome.Payloads[audit.PayloadOutput], &output) != nil {
		return // no program ran, or the role may not read it
	}
	for _, stream := range output.Streams() {
		if len(stream.Start) == 0 {
			continue
		}
		start := bytes.SplitAfterN(stream.Start, []byte("\n"), maxShownLines+1)
		shown := bytes.Join(start[:min(len(start), maxShownLines)], nil)
		shown = shown[:min(len(shown), 200*maxShownLines)]
		if fmt.Fprintf(w, "\n%s:", stream.Name); int64(len(shown)) < stream.Bytes {
			fmt.Fprintf(w, " the first %d of %d bytes", len(shown), stream.Bytes)
		}
		printBlock(w, string(shown))
	}
}
