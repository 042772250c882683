package issuer

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"issuer-migrate/internal/check"
)

// endpointRulesSince is the first kOps to take a store's URL from the AWS SDK's endpoint rules.
var endpointRulesSince = version.MustParseGeneric("1.30.4")

// StoreURL returns the issuer that the cluster's kOps derives from a store. Before
// 1.30.4 it put the bucket into the path for IPv6-only clusters, and knew nothing
// of China's domain. An unknown KopsVersion is taken to be a later one.
func (c Cluster) StoreURL(s Store) string {
	if kops, err := version.ParseGeneric(c.KopsVersion); err == nil && kops.LessThan(endpointRulesSince) {
		return s.earlyURL(c.IPv6Only)
	}
	return s.URL(c.IPv6Only)
}

func (s Store) earlyURL(dualStack bool) string {
	base := s.Bucket + ".s3." + s.Region + ".amazonaws.com"
	if dualStack {
		base = "s3.dualstack." + s.Region + ".amazonaws.com/" + s.Bucket
	}
	return strings.TrimSuffix("https://"+base+"/"+s.Prefix, "/")
}

// issuerFor returns NEW for a store: the URL that kOps derives. Outside the usual domain an
// early kOps derives a host that doesn't exist, which counts only where it signs already.
func (c Cluster) issuerFor(s Store) string {
	c.StoreRegion = s.Region
	if derived := c.StoreURL(s); s.domain() == usualDomain || c.Issuers().Signer() == derived {
		return derived
	}
	return s.URL(c.IPv6Only)
}

// checkKopsKnown warns if the kOps version is not known, and a store's URL depends on it.
func (m Migration) checkKopsKnown(c Cluster) Checks {
	// A kOps runs no Kubernetes of a later minor version than its own.
	kubernetes, err := version.ParseGeneric(c.KubernetesVersion)
	if c.KopsVersion != "" || err == nil && kubernetes.Minor() > endpointRulesSince.Minor() {
		return nil
	}
	for _, issuer := range []string{m.From, m.To} {
		if at, ok := storeAt(issuer); ok && issuer == at.URL(c.IPv6Only) && issuer != at.earlyURL(c.IPv6Only) {
			return Checks{Found(check.LiveUnchecked, Warn, "%s is the URL of %s from kOps %s on; an earlier one derives %s", issuer, at, endpointRulesSince, at.earlyURL(c.IPv6Only)).
				WithRemedy("With an earlier kOps, plan against the live cluster, where the kops binary tells.")}
		}
	}
	return nil
}
