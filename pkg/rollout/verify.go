package rollout

import (
	"context"
	"errors"
	"slices"

	"issuer-migrate/pkg/issuer"
)

// VerifyOptions are the options of Verify.
type VerifyOptions struct {
	// Gate adds the checks of the next stage's gate.
	Gate bool
	// RoleARN, if set, is assumed with a token of the account Namespace/Account.
	RoleARN, Namespace, Account string
}

// Verify runs the checks for the current stage. With Yes it also records the switch time, if it sees it.
func (m *Migrator) Verify(ctx context.Context, o VerifyOptions) (Report, error) {
	if o.RoleARN != "" && m.config.ClusterOnly {
		return Report{}, errors.New("assuming a role takes AWS, which --cluster-only leaves alone")
	}
	return m.do(ctx, func(r *run) error {
		ctx, checks, err := r.beginWriting(ctx, kopsChecked)
		if err != nil {
			return err
		}
		if o.Gate {
			if err := r.requireTarget(checks); err != nil {
				return err
			}
		}
		stage := r.upcoming()
		checks = slices.Concat(checks, r.checkCluster(ctx, stage), r.checkDropped(ctx))
		switched := r.record.To != "" && r.signs(r.record.To)
		if switched {
			checks = append(checks, r.prove(ctx)...)
		}
		if o.RoleARN != "" {
			checks = append(checks, r.assume(ctx, o)...)
		} else if switched && r.record.Store != nil {
			checks = append(checks, stsUntried())
		}
		if low, _ := r.fullSpan(); o.Gate && low != issuer.Drop {
			checks = append(checks, r.checkGate(ctx, stage)...)
		}
		return r.require(stage, distinct(checks)...)
	})
}

// checkCluster is what must hold in any stage.
func (r *run) checkCluster(ctx context.Context, stage issuer.Stage) issuer.Checks {
	return slices.Concat(issuer.Checks{r.checkKnown(), r.checkSafe()}, r.inspect.Health(ctx), r.checkAuthentication(ctx, stage), r.checkSandboxes(ctx))
}

func (r *run) assume(ctx context.Context, o VerifyOptions) issuer.Checks {
	token, err := r.token(ctx, o.Namespace, o.Account)
	if err != nil {
		return issuer.Checks{issuer.Found("sts.assume-role", issuer.Unknown, "%v", err).
			WithRemedy("Name an existing account with --service-account NAMESPACE/NAME.")}
	}
	return r.cloud.AssumeRole(ctx, o.RoleARN, token)
}

func stsUntried() issuer.Check {
	return issuer.Found("sts.assume-role", issuer.Warn, "STS was not tried: only assuming a real role proves IRSA").
		WithRemedy("Run `issuer-migrate verify --role-arn ARN --service-account NAMESPACE/NAME`.")
}

// distinct drops repeats of a finding, where two groups of checks overlap.
func distinct(checks issuer.Checks) issuer.Checks {
	seen := map[issuer.Check]bool{}
	return slices.DeleteFunc(checks, func(c issuer.Check) bool {
		repeat := seen[c]
		seen[c] = true
		return repeat
	})
}
