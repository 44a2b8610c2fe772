package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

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
