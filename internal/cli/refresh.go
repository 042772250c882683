package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"issuer-migrate/internal/english"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

func newRefresh(in *invocation) *cobra.Command {
	var scope refresh.Options
	var back, needed bool
	cmd := &cobra.Command{
		Use:   "refresh",
		Short: "Replace the pods that hold a token of the old issuer or key",
		Long: `Replace the pods that hold a token of the outgoing issuer or key, by eviction:
the CNI first, and as many at once as their disruption budget allows. It stops
when a Ready pod gets no Ready replacement. No pod template changes, so GitOps
sees no drift. A pod that would not come back as it is, is named and left alone.
One with local data, or with --needed a lone replica, waits for your consent.

Without --yes it lists the pods. With --yes it also records the switch time.`,
		Example: `  issuer-migrate refresh --needed --yes
  issuer-migrate refresh -n kube-system -n shop --yes
  issuer-migrate refresh -l app=web`,
		Annotations: chosen("exclude waive name"),
		RunE: func(*cobra.Command, []string) error {
			if _, err := labels.Parse(scope.Selector); err != nil {
				return fmt.Errorf("--selector: %w", err)
			}
			if !needed {
				in.refresh = string(rollout.RefreshAll)
			}
			r, err := in.live(func(ctx context.Context, e *rollout.Engine) (rollout.Report, error) {
				return e.Refresh(ctx, back, rollout.Refresh(in.refresh), scope)
			})
			if errors.Is(err, issuer.ErrNoTarget) {
				return errors.New("no migration is under way, so no pod has an outgoing token yet: refresh comes after the switch. `issuer-migrate plan` lists the pods that it would replace")
			} else if err != nil {
				return err
			}
			if !in.config.Yes && len(r.Changes) > 0 {
				return in.dryRun(r)
			}
			c := report.Conclusion{Summary: "No pod needs replacing.", Blocks: report.Lines("Done", r.Changes), Next: []string{in.command("tokens")}}
			switch {
			case len(r.Changes) > 0:
				c.Summary = "Replaced " + english.Plural(len(r.Changes), "pod") + "."
			case slices.ContainsFunc(r.Checks, func(c issuer.Check) bool { return c.Owner != "" && c.Result != issuer.Pass }):
				c.Summary = "No pod was replaced: the findings say why."
			}
			return in.finish(r, c, false)
		},
	}
	f := cmd.Flags()
	in.addYes(f, "evict the pods")
	f.VarP(checkedList{&scope.Namespaces, checkNamespace}, "namespace", "n", "only pods of this `namespace`; repeatable")
	f.StringVarP(&scope.Selector, "selector", "l", "", "only pods with these `labels`")
	f.BoolVar(&needed, "needed", false, "only pods that won't clear by themselves")
	addBack(f, &back)
	in.addTarget(f)
	in.addTimeout(f)
	in.addRecording(f)
	in.addWaive(f)
	in.addSearch(f)
	in.addCluster(f)
	in.addClusterOnly(f)
	return cmd
}
