package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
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
	trusted, progress := auditTrustFlags(cmd), newAuditProgress(cmd)
	cmd.RunE = with(trusted, func(cmd *cobra.Command, args []string, trust audit.Trust) error {
		report, err := a.verifyLog(cmd.Context(), args, trust, progress.records)
		progress.clear()
		if errors.Is(err, audit.ErrNotEvidence) && len(args) == 1 {
			return a.verifyReceipt(cmd, args[0], trust)
		}
		if errors.Is(err, audit.ErrInvalid) && a.json {
			return errors.Join(err, printJSON(cmd.OutOrStdout(), map[string]any{"ok": false, "error": err.Error()}))
		}
		return a.printResult(cmd, struct {
			OK bool `json:"ok"`
			audit.Report
		}{true, report}, err, func(w io.Writer) { printVerification(w, report) })
	})
	return cmd
}

func (a *app) verifyLog(ctx context.Context, args []string, trust audit.Trust, progress audit.Progress) (report audit.Report, err error) {
	var evidence io.ReadCloser
	switch info, statErr := os.Stat(optional(args)); {
	case a.url != "" && len(args) > 0:
		return report, errors.New("name a file or give --url, not both")
	case a.url != "":
		// The gateway is not trusted to verify itself: its evidence is checked here.
		evidence, err = a.download(ctx, "evidence", audit.Filter{})
	case len(args) == 0:
		dir, err := a.stateDir()
		if err != nil {
			return report, err
		}
		return admin.VerifyLog(ctx, dir, trust, progress)
	case statErr == nil && info.IsDir():
		return admin.VerifyLog(ctx, args[0], trust, progress)
	case statErr == nil && filepath.Base(args[0]) == "audit.db":
		return admin.VerifyLog(ctx, filepath.Dir(args[0]), trust, progress)
	default:
		evidence, err = os.Open(args[0])
	}
	if err != nil {
		return report, err
	}
	defer evidence.Close()
	defer context.AfterFunc(ctx, func() { _ = evidence.Close() })()
	report, err = audit.VerifyEvidence(evidence, trust, progress)
	return report, cmp.Or(ctx.Err(), err)
}

func (a *app) verifyReceipt(cmd *cobra.Command, path string, trust audit.Trust) error {
	var found audit.Trust
	if withProofFile(path, func(data []byte) error { return addProof(&found, data) }) != nil || len(found.Receipts) == 0 {
		return fmt.Errorf(`%s is not a receipt, and %w`, path, audit.ErrNotEvidence)
	}
	if trust.Key == nil || trust.Witnessed() > 0 {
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

func printVerification(w io.Writer, r audit.Report) {
	fmt.Fprintf(w, "verified %d records of %s\n", r.Records, printable(r.Origin))
	fmt.Fprintf(w, "payloads checked: %d; records erased: %d; outcomes still to come: %d; keys: %d\n", r.Payloads, r.Erased, r.Unfinished, len(r.Keys))
	for _, index := range r.Restores {
		fmt.Fprintf(w, "warning: a backup of %d records was restored; any that had followed them are lost\n", index)
	}
	if !r.KeyTrusted {
		fmt.Fprintln(w, "warning: no --key was given, so a log that was replaced together with its key would pass")
	}
	if r.Witnessed == 0 {
		fmt.Fprintln(w, "warning: no --checkpoint was given, so a log that was shortened, or rewritten by the key's holder, could pass")
	} else {
		fmt.Fprintf(w, "the first %d are those of the checkpoint given\n", r.Witnessed)
	}
}

// maxProofFileBytes leaves room for a whole response from the gateway, output and files included.
const maxProofFileBytes = 64 << 20

// auditTrustFlags adds the flags for a key and proofs obtained independently of the log. The returned function reads their files.
func auditTrustFlags(cmd *cobra.Command) func() (audit.Trust, error) {
	key := cmd.Flags().String("key", "", "a `file` with any public key that the log has had, such as a copy of keys/log.pub")
	checkpoints := cmd.Flags().StringArray("checkpoint", nil, "a `file` with an earlier checkpoint or receipt; may be repeated")
	receipts := cmd.Flags().StringArray("receipt", nil, "a `file` with a receipt, or with a gateway's JSON answer; may be repeated")
	return func() (trust audit.Trust, err error) {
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
