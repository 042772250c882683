package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

func newRefresh(in *invocation) *cobra.Command {
	s := newSettings()
	var o rollout.HolderOptions
	var namespaces []string
	cmd := &cobra.Command{
		Use:   "refresh",
		Short: "Replace the pods that hold a token of the old issuer",
		Long: `Replace the pods that hold a token of the outgoing issuer, by eviction: the CNI
first, and as many at once as their disruption budget allows. It stops when a
Ready pod gets no Ready replacement. No pod template changes, so GitOps sees no
drift. A pod that would not come back as it is, is named and left alone.

Without --yes it lists the pods, and warns of closed budgets, lone replicas and
local storage. With --yes it also records the switch time.`,
		Example: `  issuer-migrate refresh --needed --yes
  issuer-migrate refresh -n kube-system -n shop --yes
  issuer-migrate refresh -l app=web`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := labels.Parse(o.Selector); err != nil {
				return fmt.Errorf("--selector: %w", err)
			}
			o.Namespace = strings.Join(namespaces, ",")
			var r rollout.Report
			if err := s.live(cmd, func(ctx context.Context, m *rollout.Migrator) (err error) {
				r, err = m.Refresh(ctx, o)
				return err
			}); errors.Is(err, issuer.ErrNoTarget) {
				return errors.New("no migration is under way, so no pod has an outgoing token yet: refresh comes after the switch. `issuer-migrate tokens` gives a forecast")
			} else if err != nil {
				return err
			}
			if !s.config.Yes && len(r.Changes) > 0 {
				return in.finish(r, in.dryRun(r), false)
			}
			footer := report.Footer{Summary: "No pod needs replacing.", Blocks: listed("Done", r.Changes), Next: []string{in.command("tokens")}}
			switch {
			case len(r.Changes) > 0:
				footer.Summary = fmt.Sprintf("Replaced %d pod(s).", len(r.Changes))
			case slices.ContainsFunc(r.Checks, leavesPod):
				footer.Summary = "No pod was replaced: the findings say why."
			}
			return in.finish(r, footer, false)
		},
	}
	f := cmd.Flags()
	s.addYes(f, "evict the pods")
	addNamespaces(f, &namespaces)
	f.StringVarP(&o.Selector, "selector", "l", "", "only pods with these `labels`")
	addExclude(f, &s.config.Exclude)
	f.BoolVar(&o.Needed, "needed", false, "only pods that won't clear by themselves")
	addBack(f, &o)
	s.addTarget(f)
	s.addTimeout(f)
	s.addRecording(f)
	s.addWaive(f)
	s.addEvidence(f)
	s.addCluster(f)
	s.addClusterOnly(f)
	return cmd
}

// leavesPod reports whether a check is about a pod that refresh passed over.
func leavesPod(c issuer.Check) bool {
	return strings.HasPrefix(c.ID, "refresh.") && c.Owner != ""
}
