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
	s := newSettings()
	var out string
	var detailed bool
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
		RunE: func(cmd *cobra.Command, _ []string) error {
			if out != "" && s.config.Yes {
				return errors.New("--out changes nothing in AWS, and --yes does: give one of them")
			}
			var r rollout.Report
			var files map[string][]byte
			if err := s.live(cmd, func(ctx context.Context, m *rollout.Migrator) (err error) {
				if out != "" {
					files, r, err = m.Files(ctx)
				} else {
					r, err = m.Publish(ctx)
				}
				return err
			}); err != nil {
				return err
			}
			footer := report.Footer{Summary: r.Migration.To + " is published, and readable from this machine without credentials.", Blocks: listed("Done", r.Changes), Next: []string{in.command("status")}}
			switch {
			case out != "":
				written, err := writeTree(out, files)
				if err != nil {
					return fmt.Errorf("--out: %w", err)
				}
				footer = report.Footer{Summary: "Nothing was changed in AWS. Once these are applied, the gate proves them.", Blocks: listed("Written", written), Next: []string{in.command("verify", "--gate")}}
			case !s.config.Yes && len(r.Changes) > 0:
				return in.finish(r, in.dryRun(r), detailed)
			case !s.config.Yes:
				footer.Summary = "Nothing to change: " + r.Migration.To + " is published."
			}
			return in.finish(r, footer, false)
		},
	}
	f := cmd.Flags()
	s.addYes(f, "make the changes")
	s.addTarget(f)
	f.StringVar(&out, "out", "", "write files into this `folder`, and leave AWS alone")
	f.BoolVar(&detailed, "detailed-exitcode", false, "without --yes, exit 2 if there is anything to change")
	s.addAWS(f)
	s.addRecording(f)
	s.addWaive(f)
	s.addCluster(f)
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
