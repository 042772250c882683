package rollout

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/text/workloadpatch"
	"issuer-migrate/pkg/issuer"
)

// explainAccess adds to the report what gives an account's pods a role, for the issuer that signs.
func explainAccess(ctx context.Context, s *session, namespace, account string) issuer.Checks {
	now, id := s.snapshot(), check.STSAssumeRole
	if low, _ := now.serverSpan(); s.record.To == "" || low.Before(issuer.Switch) {
		return issuer.Checks{issuer.Found(id, issuer.Fail, "no role can be set up for %s/%s yet: not every API server signs with an issuer that AWS knows", namespace, account).
			WithRemedy("Finish the switch first: `issuer-migrate apply --until switch`. If the cluster has an issuer of your own, name it with --to.")}
	}
	provider, err := fetch(ctx, s.observer, "find the AWS account", func(ctx context.Context) (string, error) { return s.IAM.ProviderARN(ctx, s.record.To) })
	if err != nil {
		return unknown(id, "write a trust policy", err)
	}
	workloads, err := s.Objects.Workloads(ctx, namespace, account)
	if apierrors.IsNotFound(err) {
		return issuer.Checks{issuer.Found(id, issuer.Fail, "the ServiceAccount %s/%s doesn't exist", namespace, account).
			WithRemedy("Check the name, or create it first.")}
	} else if err != nil {
		s.say("could not find the account's workloads: %v", err)
	}
	if len(workloads) == 0 {
		workloads = []workloadpatch.Workload{{Kind: "deployment", Name: "NAME", Pod: corev1.PodSpec{Containers: []corev1.Container{{Name: "CONTAINER"}}}}}
	}
	a := workloadpatch.Access{Namespace: namespace, Account: account, Provider: provider, Region: now.Manifest.Region}
	s.snippet("Make the role "+a.RoleARN()+" with this trust policy", "json", func() (string, error) {
		return s.IAM.TrustPolicy(ctx, s.record.To, namespace, account)
	})
	s.snippet("With the pod identity webhook, annotate the account and restart its pods", "sh", func() (string, error) { return a.Annotate(), nil })
	for _, w := range workloads {
		s.snippet("Without the webhook, patch the "+w.Kind+" "+w.Name, "sh", func() (string, error) { return a.Patch(w) })
	}
	return issuer.Checks{issuer.Found(id, issuer.Warn, "STS was not tried: %s/%s has no role yet", namespace, account).
		WithRemedy("Make the role as below, then prove it by adding --role-arn %s.", a.RoleARN())}
}
