package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/atomicfile"
	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/rollout"
)

func newPublish(in *invocation) *cobra.Command {
	var out string
	cmd := &cobra.Command{
		Use:   "publish",
		Short: "Publish the discovery document and keys, and make the IAM provider",
		Long: `Put the new issuer's discovery document and the API servers' public keys into
S3, make the two readable, and make the IAM OIDC provider. Then fetch both
anonymously, and check a fresh token's signature against the published keys.

apply does this by itself. With --out nothing changes in AWS: the documents, the
bucket policy and Terraform are written to a folder, for review.`,
		Example: `  issuer-migrate publish --discovery-store s3://my-oidc/prod --yes
  issuer-migrate publish --discovery-store s3://my-oidc/prod --out oidc`,
		Annotations: chosen("discovery-store to create-bucket create-cdn allow-public-policy allow-role-edits name"),
		RunE: func(*cobra.Command, []string) error {
			if out != "" && in.config.Yes {
				return errors.New("--out changes nothing in AWS, and --yes does: give one of them")
			}
			var files map[string][]byte
			r, err := in.live(func(ctx context.Context, e *rollout.Engine) (r rollout.Report, err error) {
				if out == "" {
					return e.Publish(ctx)
				}
				files, r, err = e.Files(ctx)
				return r, err
			})
			if err != nil {
				return err
			}
			c := report.Conclusion{Summary: r.Migration.To + " is published, and readable from this machine without credentials.", Blocks: report.Lines("Done", r.Changes), Next: []string{in.command("status")}}
			switch {
			case out != "":
				written, err := writeTree(out, files)
				if err != nil {
					return fmt.Errorf("--out: %w", err)
				}
				c = report.Conclusion{Summary: "Nothing was changed in AWS. Once these are applied, the gate proves them.", Blocks: report.Lines("Written", written), Next: []string{in.command("verify", "--gate")}}
			case !in.config.Yes && len(r.Changes) > 0:
				return in.dryRun(r)
			case !in.config.Yes:
				c.Summary = "Nothing to change: " + r.Migration.To + " is published."
			}
			return in.finish(r, c, false)
		},
	}
	f := cmd.Flags()
	in.addYes(f, "make the changes")
	in.addTarget(f)
	f.StringVar(&out, "out", "", "write files into this `folder`, and leave AWS alone")
	in.addDetailed(f)
	in.addAWS(f)
	in.addRecording(f)
	in.addWaive(f)
	in.addCluster(f)
	return cmd
}

func writeTree(dir string, files map[string][]byte) ([]string, error) {
	var written []string
	for _, name := range slices.Sorted(maps.Keys(files)) {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return nil, err
		}
		if err := atomicfile.Write(path, files[name]); err != nil {
			return nil, err
		}
		written = append(written, path)
	}
	return written, nil
}
