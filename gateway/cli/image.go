package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
)

func (a *app) imageCommand() *cobra.Command {
	verify := &cobra.Command{
		Use:   "verify [IMAGE]",
		Short: "Explain whether an image verifies; by default the sandbox image, with its hashes recomputed",
		Args:  cobra.MaximumNArgs(1),
		RunE: a.local(func(cmd *cobra.Command, args []string, local *admin.Admin) error {
			return a.verifyImage(cmd, local, optional(args))
		}),
	}
	list := &cobra.Command{
		Use:   "list",
		Short: "List the images in the store, and whether each verifies",
		Args:  cobra.NoArgs,
		RunE: a.local(func(cmd *cobra.Command, _ []string, local *admin.Admin) error {
			images, err := local.ListImages(cmd.Context())
			return a.printResult(cmd, map[string]any{"images": images}, err, func(w io.Writer) { printStoredImages(w, images) })
		}),
	}
	remove := &cobra.Command{
		Use:   "remove IMAGE",
		Short: "Take a tag out of the store, so that it no longer runs from there",
		Args:  cobra.ExactArgs(1),
		RunE: a.local(func(cmd *cobra.Command, args []string, local *admin.Admin) error {
			removed, err := local.RemoveImage(cmd.Context(), args[0])
			return a.printPruned(cmd, state.Pruned{Engine: []string{}, Store: removed}, err)
		}),
	}
	prune := &cobra.Command{
		Use:   "prune",
		Short: "Remove this gateway's unused images and volumes",
		Args:  cobra.NoArgs,
		RunE: a.local(func(cmd *cobra.Command, _ []string, local *admin.Admin) error {
			pruned, err := local.PruneImages(cmd.Context())
			return a.printPruned(cmd, pruned, err)
		}),
	}
	return group("image", "Build, sign, verify, list and prune images", a.imageBuildCommand(), a.imageSignCommand(), verify, list, remove, prune)
}

func (a *app) imageBuildCommand() *cobra.Command {
	var base, push string
	cmd := &cobra.Command{
		Use:   "build",
		Short: "Build and sign the sandbox image, unless it is up to date",
		Args:  cobra.NoArgs,
		RunE: a.local(func(cmd *cobra.Command, _ []string, local *admin.Admin) error {
			built, err := local.BuildImage(cmd.Context(), base)
			if err != nil {
				return err
			}
			ref := built.Reference
			if push != "" {
				if ref, err = local.PushSandboxImage(cmd.Context(), push); err != nil {
					return err
				}
			}
			return a.verifyImage(cmd, local, ref)
		}),
	}
	cmd.Flags().StringVar(&base, "base", "", "another base image (default: the digest that was kept)")
	cmd.Flags().StringVar(&push, "push", "", "also upload it to this `REPO:TAG` and sign it there, for Kubernetes")
	return cmd
}

func (a *app) imageSignCommand() *cobra.Command {
	var options admin.SignOptions
	cmd := &cobra.Command{
		Use:   "sign IMAGE",
		Short: "Sign an image from the Docker engine into the store, or sign one in its registry",
		Args:  cobra.ExactArgs(1),
		RunE: a.local(func(cmd *cobra.Command, args []string, local *admin.Admin) error {
			report, err := local.SignImage(cmd.Context(), args[0], options)
			return a.printResult(cmd, report, err, func(w io.Writer) {
				fmt.Fprintln(w, "signed:", printable(report.Reference))
				printImageReport(w, report)
			})
		}),
	}
	cmd.Flags().BoolVar(&options.Push, "push", false, "sign in the registry: upload REPO:TAG from the engine, or sign the REPO@DIGEST that is there")
	cmd.Flags().StringVar(&options.Key, "key", "", "cosign private key, with any password in $COSIGN_PASSWORD (default: the state folder's keys/image.key)")
	return cmd
}

func (a *app) verifyImage(cmd *cobra.Command, local *admin.Admin, ref string) error {
	report, err := local.VerifyImage(cmd.Context(), ref)
	err = a.printResult(cmd, report, err, func(w io.Writer) { printImageReport(w, report) })
	return exitUnless(report.Verified && (report.Sources == nil || report.Sources.Current), 1, err)
}
