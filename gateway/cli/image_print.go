package cli

import (
	"cmp"
	"fmt"
	"io"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/signing"
)

func printImageReport(w io.Writer, report admin.ImageReport) {
	if !report.Verified {
		fmt.Fprintf(w, "not verified: %s\n", printable(report.Problem))
		for _, cause := range report.Causes {
			fmt.Fprintf(w, "  %s\n", printable(cause))
		}
		return
	}
	image, from := report.Image, "its registry"
	if image.Local {
		from = "the store"
	}
	fmt.Fprintf(w, "verified: %s, from %s\n", image.Repository, from)
	if image.Index != "" {
		fmt.Fprintf(w, "Index\t%s\n", image.Index)
	}
	fmt.Fprintf(w, "Manifest\t%s\nConfig\t%s\nSize\t%s\n", image.Manifest, image.Config, units.BytesSize(float64(image.Size)))
	for _, signer := range image.Signers {
		fmt.Fprintf(w, "Signed by\t%s\n", signerName(signer))
	}
	for _, a := range image.Attestations {
		unread := ""
		if a.Unread {
			unread = ", not read: past a limit"
		}
		fmt.Fprintf(w, "Attestation\t%s, %s, by %s%s\n", printable(a.PredicateType), cmp.Or(a.Time, "undated"), signerName(a.Signer), unread)
	}
	if image.UnreadAttestations > 0 {
		fmt.Fprintf(w, "Attestations not read\t%d: too large, missing or damaged\n", image.UnreadAttestations)
	}
	if report.Sources != nil {
		printImageSources(w, report.Sources)
	}
}

func signerName(signer signing.Signer) string {
	if signer.Key != "" {
		return "key " + signer.Key
	}
	return printable(signer.Subject + " at " + signer.Issuer)
}

func printImageSources(w io.Writer, sources *admin.ImageSources) {
	row := func(name, signed, recomputed string) {
		if signed == recomputed {
			fmt.Fprintf(w, "%s\t%s (matches)\n", name, recomputed)
		} else {
			fmt.Fprintf(w, "%s\t%s (differs: now %s)\n", name, printable(signed), recomputed)
		}
	}
	row("Dockerfile", sources.Signed.Dockerfile, sources.Recomputed.Dockerfile)
	row("Guest", sources.Signed.Guest, sources.Recomputed.Guest)
	row("Base", sources.Signed.Base, sources.Recomputed.Base)
	row("Tag", sources.Signed.Tag, sources.Recomputed.Tag)
	if !sources.Current {
		fmt.Fprintln(w, `The signature is good, but this is not what a build would make now; run "sallyport image build".`)
	}
}

func printStoredImages(w io.Writer, images []admin.StoredImage) {
	fmt.Fprintln(w, "IMAGE\tMANIFEST\tSIZE\tSTATUS")
	for _, image := range images {
		size, status := "-", image.Status
		if image.Size > 0 {
			size = units.BytesSize(float64(image.Size))
		}
		switch {
		case image.Sandbox:
			status += ", the sandbox image"
		case image.Replaced:
			status += ", replaced"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", image.Reference, image.Manifest, size, status)
	}
}

func (a *app) printPruned(cmd *cobra.Command, pruned state.Pruned, err error) error {
	return a.printResult(cmd, pruned, err, func(w io.Writer) {
		for _, name := range pruned.Engine {
			fmt.Fprintln(w, "removed from the engine:", printable(name))
		}
		for _, entry := range pruned.Store {
			fmt.Fprintf(w, "removed from the store: %s@%s\n", entry.Reference, entry.Manifest)
		}
		if len(pruned.Engine)+len(pruned.Store) == 0 {
			fmt.Fprintln(w, "nothing to remove")
		}
	})
}
