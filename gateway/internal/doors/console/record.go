package console

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"mime"
	"net/http"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/policies"
)

// recordData is one record. A part is nil if the record has none, the role may not read it, or it was erased.
type recordData struct {
	audit.Record
	Input   *policies.Input
	Verdict *policies.Verdict
	Sent    *wire.Sent
	Code    string
	Detail  []byte
	// Ended is a decision's outcome, with its Output or EndDetail.
	Ended     *audit.Record
	Output    *wire.Output
	EndDetail []byte
	Caller    audit.Caller
	// Timeline has what was done under a decision, if anything was.
	Timeline *timeline
	// Evidence is empty for a role that may not export.
	Evidence string
	// Withheld names the payloads that exist and that this role may not read.
	Withheld []string
	// Downloads names the raw payloads that this role may fetch.
	Downloads []string
	Proof     proof
}

// Streams needs an Output.
func (d recordData) Streams() (streams []stream) {
	titles := map[string]string{audit.PayloadStdin: "Streamed input", audit.PayloadStdout: "Output", audit.PayloadStderr: "Error output"}
	for _, s := range d.Output.Streams() {
		if len(s.Start) > 0 {
			streams = append(streams, stream{s, titles[s.Name]})
		}
	}
	return streams
}

type stream struct {
	wire.Stream
	Title string
}

// Cut reports whether the outcome has only the stream's start.
func (s stream) Cut() bool { return int64(len(s.Start)) < s.Bytes }

// LeftOut describes what the record and its outcome do not hold.
func (d recordData) LeftOut() (described []string) {
	names := slices.Clone(d.Leaf.Partial)
	if d.Ended != nil {
		names = append(names, d.Ended.Leaf.Partial...)
	}
	meanings := map[string]string{
		audit.PartialEnv:      "the values of variables",
		audit.PartialSealed:   "the values of variables, which only \"audit show --unseal\" opens, with the key that they are sealed to",
		audit.PartialCut:      "the middle of output that passed its limit",
		audit.PartialChanges:  "the end of the list of changed files",
		audit.PartialMasked:   "the values of variables in the output, where asterisks stand for them",
		audit.PartialUpload:   "the upload, but for its size and digest",
		audit.PartialDownload: "the returned files, but for their sizes and digests",
		audit.PartialNetwork:  "what the connection carried",
		audit.PartialSecret:   "the value of the secret that was added",
		audit.PartialOutput:   "possibly the end of the output",
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		described = append(described, cmp.Or(meanings[name], name))
	}
	return described
}

type proof struct {
	// Fault is empty if the proof, the signature and the payloads all check out.
	Fault        string
	Size         int64
	Steps        int
	Key, Receipt string
}

func (c *console) record(v pageRequest) (page, error) {
	record, err := v.view.Read(v.Request().Context(), v.Param("id"))
	if err != nil {
		return page{}, err
	}
	data := recordData{Record: record, Code: string(record.Payloads[audit.PayloadCode]), Detail: record.Payloads[audit.PayloadDetail]}
	data.addWithheld(record)
	data.Caller, _ = record.Caller() // the proof reports a payload that was changed
	if v.view.MayExport() {
		data.Evidence = exportURL("evidence", audit.Filter{ID: record.Leaf.ID})
	}
	err = errors.Join(
		decode(record, audit.PayloadInput, &data.Input), decode(record, audit.PayloadMessages, &data.Verdict),
		decode(record, audit.PayloadFiles, &data.Sent), decode(record, audit.PayloadOutput, &data.Output),
	)
	if err == nil && record.Leaf.Kind == audit.KindDecision {
		err = data.addChildren(v)
	}
	if err == nil {
		data.Downloads, err = v.view.Streams(v.Request().Context(), record.Leaf.ID)
	}
	if err == nil {
		data.Proof, err = prove(v, &data.Record, data.Ended)
	}
	return page{Template: "record", Title: "Record " + record.Leaf.ID, Section: "records", Data: data}, err
}

func decode[T any](record audit.Record, name string, into **T) error {
	if payload, ok := record.Payloads[name]; ok {
		if err := json.Unmarshal(payload, into); err != nil {
			return fmt.Errorf("the %s payload of %s: %w", name, record.Leaf.ID, err)
		}
	}
	return nil
}

func (d *recordData) addWithheld(record audit.Record) {
	for _, name := range slices.Sorted(maps.Keys(record.Leaf.Payloads)) {
		if _, shown := record.Payloads[name]; !shown && !record.Erased {
			d.Withheld = append(d.Withheld, name)
		}
	}
}

func (d *recordData) addChildren(v pageRequest) error {
	ctx := v.Request().Context()
	t, err := loadTimeline(v, audit.Filter{Parent: d.Leaf.ID})
	if err != nil {
		return err
	}
	if len(t.Disks) > 0 || slices.ContainsFunc(t.Events, func(r audit.Record) bool { return r.Leaf.Kind != audit.KindOutcome }) {
		d.Timeline = &t
	}
	found, err := v.view.List(ctx, audit.Filter{Kind: audit.KindOutcome, Parent: d.Leaf.ID, Limit: 1})
	if err != nil || len(found.Records) == 0 {
		return err
	}
	ended, err := v.view.Read(ctx, found.Records[0].Leaf.ID)
	if err != nil {
		return err
	}
	d.Ended, d.EndDetail = &ended, ended.Payloads[audit.PayloadDetail]
	d.addWithheld(ended)
	return decode(ended, audit.PayloadOutput, &d.Output)
}

// prove checks all that a page shows against the log's latest checkpoint, and describes the first record's proof.
func prove(v pageRequest, records ...*audit.Record) (p proof, err error) {
	state, err := v.view.State(v.Request().Context())
	if err != nil {
		return p, err
	}
	key, err := audit.ParseKey([]byte(state.Key))
	if err != nil {
		return p, err
	}
	for i, record := range records {
		if record == nil {
			continue
		}
		receipt, fault := v.view.Prove(v.Request().Context(), record.Leaf.ID)
		if fault != nil && !errors.Is(fault, audit.ErrInvalid) {
			return p, fault
		}
		if i == 0 && fault == nil {
			checkpoint, _ := audit.ParseCheckpoint(receipt.Checkpoint) // Verify reports a bad one
			p = proof{Size: checkpoint.Size, Steps: len(receipt.Proof), Key: state.Key, Receipt: receipt.String()}
		}
		if fault == nil {
			receipt.Leaf = record.Bytes
			_, fault = receipt.Verify(key)
		}
		if fault = errors.Join(fault, record.CheckPayloads()); fault != nil {
			p.Fault = fault.Error()
		}
	}
	return p, nil
}

func (c *console) payload(v pageRequest) (page, error) { return page{}, rest.SendPayload(v, v.view) }

func (c *console) receipt(v pageRequest) (page, error) {
	receipt, err := v.view.Prove(v.Request().Context(), v.Param("id"))
	if err != nil {
		return page{}, err
	}
	v.Response().Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": v.Param("id") + ".receipt"}))
	return page{}, v.String(http.StatusOK, receipt.String())
}
