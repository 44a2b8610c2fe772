package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/replay"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

func (a *app) auditVerify() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [EVIDENCE|BACKUP|RECEIPT]",
		Short: "Check that the log is complete and unchanged",
		Long: "Check every record, payload and signature of the state folder's log, of a gateway's with --url, of an\n" +
			"evidence file or of a backup; or check one receipt. Give a key and a checkpoint that you obtained\n" +
			"separately: without them, a log can only be checked against itself.",
		Args: cobra.MaximumNArgs(1),
	}
	again := cmd.Flags().Bool("replay", false, "also decide each decision in the evidence again, under its recorded policy")
	trusted, progress := auditTrustFlags(cmd), newAuditProgress(cmd)
	cmd.RunE = with(trusted, func(cmd *cobra.Command, args []string, trust audit.Trust) error {
		verified, err := a.verifyLog(cmd.Context(), args, trust, *again, progress.records)
		progress.clear()
		if errors.Is(err, audit.ErrNotEvidence) && len(args) == 1 && !*again {
			return a.verifyReceipt(cmd, args[0], trust)
		}
		if errors.Is(err, audit.ErrInvalid) && a.json {
			return errors.Join(err, printJSON(cmd.OutOrStdout(), map[string]any{"ok": false, "error": err.Error()}))
		}
		verified.OK = verified.Replay == nil || verified.Replay.Passed()
		if err := a.printResult(cmd, verified, err, verified.print); err != nil || verified.OK {
			return err
		}
		return errors.New("some decisions do not follow from their recorded input and policy")
	})
	return cmd
}

// verification is the result of "audit verify".
type verification struct {
	OK bool `json:"ok"`
	audit.Report
	Replay *client.ReplayReport `json:"replay,omitempty"`
}

func (a *app) verifyLog(ctx context.Context, args []string, trust audit.Trust, again bool, progress audit.Progress) (v verification, err error) {
	var evidence io.ReadCloser
	var dir string
	switch info, statErr := os.Stat(optional(args)); {
	case a.url != "" && len(args) > 0:
		err = errFileAndURL
	case a.url != "":
		// The gateway is not trusted to verify itself: its evidence is checked here.
		evidence, err = a.download(ctx, "evidence", audit.Filter{})
	case len(args) == 0:
		dir, err = a.stateDir()
	case statErr == nil && info.IsDir():
		dir = args[0]
	case statErr == nil && filepath.Base(args[0]) == "audit.db":
		dir = filepath.Dir(args[0])
	default:
		evidence, err = os.Open(args[0])
	}
	switch {
	case err != nil:
		return v, err
	case evidence == nil && again:
		return v, errors.New(`--replay is for evidence; "sallyport policy replay" does the same for a state folder`)
	case evidence == nil:
		v.Report, err = admin.VerifyLog(ctx, dir, trust, progress)
		return v, err
	}
	defer evidence.Close()
	defer context.AfterFunc(ctx, func() { _ = evidence.Close() })()
	if again {
		v, err = verifyAndReplay(ctx, evidence, trust, progress)
	} else {
		v.Report, err = audit.VerifyEvidence(evidence, trust, progress)
	}
	return v, cmp.Or(ctx.Err(), err)
}

func verifyAndReplay(ctx context.Context, file io.Reader, trust audit.Trust, progress audit.Progress) (verification, error) {
	evidence, err := admin.OpenEvidence(ctx, file, trust, progress)
	if err != nil {
		return verification{}, err
	}
	defer evidence.Close()
	replayed, err := replay.Run(ctx, evidence, replay.Options{})
	return verification{Report: evidence.Report, Replay: &replayed}, err
}

func (a *app) verifyReceipt(cmd *cobra.Command, path string, trust audit.Trust) error {
	var found audit.Trust
	if withProofFile(path, func(data []byte) error { return addProof(&found, data) }) != nil || len(found.Receipts) == 0 {
		return fmt.Errorf(`%s is not a receipt, and %w`, path, audit.ErrNotEvidence)
	}
	if trust.Key == nil || trust.Witnessed() > 0 || trust.Witnesses != nil {
		return errors.New("a receipt is checked with --key alone; to see that the log still holds it, give it as --receipt")
	}
	leaf, err := found.Receipts[0].Verify(*trust.Key)
	if err != nil {
		return err
	}
	record := audit.Record{Index: found.Receipts[0].Index, Leaf: leaf}
	return a.print(cmd, map[string]any{"ok": true, "index": record.Index, "leaf": leaf}, func(w io.Writer) {
		fmt.Fprintf(w, "verified: this is record %d of %s\n", record.Index, printable(trust.Key.Origin()))
		if leaf.Executes {
			record.Outcome = "(a receipt does not hold the outcome)"
		}
		printRecordTable(w, []audit.Record{record})
	})
}

func (v verification) print(w io.Writer) {
	r := v.Report
	if r.Selection == nil {
		fmt.Fprintf(w, "verified %d records of %s\n", r.Records, printable(r.Origin))
	} else {
		fmt.Fprintf(w, "verified a selection: %d of the %d records of %s\n", r.Records, r.Selection.Of, printable(r.Origin))
		asked, _ := url.QueryUnescape(r.Selection.Filter) // it is only shown
		fmt.Fprintf(w, "each is in that log, unchanged; this does not show that they are all that match %s\n", printable(cmp.Or(asked, "its filter")))
	}
	fmt.Fprintf(w, "payloads checked: %d; records erased: %d; outcomes still to come: %d; keys: %d\n", r.Payloads, r.Erased, r.Unfinished, len(r.Keys))
	for _, index := range r.Restores {
		fmt.Fprintf(w, "warning: a backup of %d records was restored; any that had followed them are lost\n", index)
	}
	if !r.KeyTrusted {
		fmt.Fprintln(w, "warning: no --key was given, so a log that was replaced together with its key would pass")
	}
	if r.Selection != nil && r.Unfinished > 0 {
		fmt.Fprintf(w, "warning: %d have no outcome here; they were still running, or it was left out\n", r.Unfinished)
	}
	if r.Witnessed > 0 {
		fmt.Fprintf(w, "the first %d are those of the checkpoint given\n", r.Witnessed)
	} else if r.Cosigned == nil {
		fmt.Fprintln(w, "warning: no --checkpoint or --witness-policy was given, so a log that was shortened, or rewritten by the key's holder, could pass")
	}
	if c := r.Cosigned; c != nil {
		fmt.Fprintf(w, "a quorum of witnesses cosigned the log's first %d records, at %s; not yet witnessed: %d of the %d here\n", c.Records, c.Time.Format(time.RFC3339), r.Unwitnessed, r.Records)
	}
	if v.Replay != nil {
		printReplay(w, *v.Replay)
	}
}

// maxProofFileBytes leaves room for a whole response from the gateway, output and files included.
const maxProofFileBytes = 64 << 20

// auditTrustFlags adds the flags for a key and proofs obtained independently of the log. The returned function reads their files.
func auditTrustFlags(cmd *cobra.Command) func() (audit.Trust, error) {
	key := cmd.Flags().String("key", "", "a `file` with any public key that the log has had, such as a copy of keys/log.pub")
	checkpoints := cmd.Flags().StringArray("checkpoint", nil, "a `file` with an earlier checkpoint or receipt; may be repeated")
	receipts := cmd.Flags().StringArray("receipt", nil, "a `file` with a receipt, or with a gateway's JSON answer; may be repeated")
	witnesses := cmd.Flags().String("witness-policy", "", "a `file` that names the witnesses of whom a quorum must have cosigned the log")
	return func() (trust audit.Trust, err error) {
		if cmd.Flags().Changed("witness-policy") {
			err := withProofFile(*witnesses, func(data []byte) (err error) {
				trust.Witnesses, err = audit.ParseWitnessPolicy(data)
				return err
			})
			if err != nil {
				return trust, fmt.Errorf("--witness-policy: %w", err)
			}
		}
		if cmd.Flags().Changed("key") {
			err := withProofFile(*key, func(data []byte) error {
				parsed, err := audit.ParseKey(data)
				trust.Key = &parsed
				return err
			})
			if err != nil {
				return trust, fmt.Errorf("--key: %w", err)
			}
		}
		for _, path := range append(*checkpoints, *receipts...) {
			if err := withProofFile(path, func(data []byte) error { return addProof(&trust, data) }); err != nil {
				return trust, err
			}
		}
		return trust, nil
	}
}

func withProofFile(path string, parse func([]byte) error) error {
	data, err := textfile.ReadRaw(path, maxProofFileBytes)
	if err != nil {
		return err
	}
	if err := parse(textfile.Decode(data)); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// addProof takes a checkpoint or a receipt: as text, or inside any JSON that Sallyport prints.
func addProof(trust *audit.Trust, data []byte) error {
	var printed struct {
		Checkpoint, Receipt string
		Decision            struct{ Receipt string }
	}
	if json.Unmarshal(data, &printed) == nil || json.Unmarshal(data, &printed.Receipt) == nil {
		data = []byte(cmp.Or(printed.Decision.Receipt, printed.Receipt, printed.Checkpoint))
	}
	if receipt, err := audit.ParseReceipt(data); err == nil {
		trust.Receipts = append(trust.Receipts, receipt)
		return nil
	}
	checkpoint, err := audit.ParseCheckpoint(data)
	if err != nil {
		return errors.New(`this is neither a checkpoint nor a receipt; "sallyport audit checkpoint" prints one`)
	}
	trust.Checkpoints = append(trust.Checkpoints, checkpoint)
	return nil
}
