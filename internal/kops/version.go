package kops

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
)

// floor is the first kOps with additionalServiceAccountIssuers.
var floor = version.MustParseGeneric("1.28.5")

// CheckVersions judges what Versions returned, for a cluster whose issuer is old. It returns an error if it can't tell.
func CheckVersions(binary, cluster, old string) (issuer.Check, error) {
	have, err := version.ParseGeneric(binary)
	if err != nil {
		return issuer.Check{}, err
	}
	last, err := version.ParseGeneric(cluster)
	switch {
	case err != nil && !have.LessThan(floor):
		return issuer.Check{}, fmt.Errorf("for the version that last updated the cluster, kops says %q", cluster)
	case have.LessThan(floor) || last.LessThan(floor):
		if cluster != "" {
			binary += ", and the cluster was last updated by " + cluster
		}
		return issuer.Found(check.KopsVersion, issuer.Fail, "kOps before %s drops additionalServiceAccountIssuers without a word; the binary is %s", floor, binary).
			WithRemedy("Pin spec.kubeAPIServer.serviceAccountIssuer to %s, take out a serviceAccountIssuerDiscovery that came too early, run `kops update cluster --yes`, and replace any control-plane instance that has another issuer, one at a time, with `kops delete instance`. Upgrade to kOps %s or later, then migrate.", old, floor), nil
	case binary != cluster:
		return issuer.Found(check.KopsVersion, issuer.Fail, "the kops binary is %s, but %s last updated the cluster: `kops update` would also change its version", binary, cluster).
			WithRemedy("Give --kops with the path of kops %s, or finish the upgrade first.", cluster), nil
	}
	return issuer.Found(check.KopsVersion, issuer.Pass, "kops %s is the version that last updated the cluster", binary), nil
}
