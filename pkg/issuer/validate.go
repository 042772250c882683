package issuer

import (
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"issuer-migrate/internal/check"
)

// Validate checks what can be told about a migration from the manifest alone.
func (m Migration) Validate(c Cluster) Checks {
	checks := Checks{CheckKubernetes("the manifest", c.KubernetesVersion, m.From)}
	checks = append(checks, checkList(c, union(c.Issuers(), Issuers{m.To}))...)
	checks = append(checks, checkOverrides(c)...)
	checks = append(checks, checkAuditPolicy(c, c)...)
	if m.From != m.To {
		checks = append(checks, m.checkTarget(c)...)
	}
	stage := m.manifestStage(c)
	if stage.Before(Switch) && m.From != "" {
		checks = append(checks, m.checkBeforeSwitch(c)...)
	} else {
		checks = append(checks, checkAudience(c)...)
	}
	if stage != Drop {
		checks = append(checks, checkGroups(c)...)
	}
	return checks
}

// CheckKubernetes checks that a Kubernetes version is 1.22 or later. where
// says who has that version, and current is the issuer in use.
func CheckKubernetes(where, kubernetes, current string) Check {
	id := check.KubernetesVersion
	// kOps also takes the URL of a build, whose last element is the version.
	trimmed := strings.TrimSuffix(kubernetes, "/")
	v, err := version.ParseGeneric(trimmed[strings.LastIndex(trimmed, "/")+1:])
	if err != nil {
		return Found(id, Unknown, "%s has no readable Kubernetes version: %q", where, kubernetes).
			WithRemedy("Set spec.kubernetesVersion, as in 1.33.4.")
	}
	if v.LessThan(version.MajorMinor(1, 22)) {
		if current == "" {
			current = "the issuer that the cluster runs"
		}
		return Found(id, Fail, "%s has Kubernetes %s, which takes --service-account-issuer twice without complaint and keeps only the last, so no server can accept two issuers", where, v).
			WithRemedy("Pin spec.kubeAPIServer.serviceAccountIssuer to %s, take out serviceAccountIssuerDiscovery, and replace any control-plane instance that has another issuer, one at a time, with `kops delete instance`. Upgrade to Kubernetes 1.22 or later and kOps 1.28.5 or later, then migrate.", current)
	}
	return Found(id, Pass, "%s has Kubernetes %s, which accepts several issuers", where, v)
}

// checkList finds what keeps an API server from starting, and what kOps would misread. planned are the issuers that it will be given.
func checkList(c Cluster, planned Issuers) Checks {
	duplicate := Found(check.IssuerDuplicate, Pass, "no issuer is listed twice")
	if issuer, ok := c.Issuers().duplicate(); ok {
		duplicate = Found(duplicate.ID, Fail, "the manifest lists %s twice, and an API server given that does not start", issuer).
			WithRemedy("Remove the repeat from additionalServiceAccountIssuers. `kops edit --set` appends, so a retry does this.")
	}
	checks := Checks{duplicate}
	if c.EmptyIssuer && c.Fields.Issuer == "" {
		checks = append(checks, emptyIssuer(`serviceAccountIssuer is ""`))
	}
	if slices.Contains(c.Fields.Additional, "") {
		checks = append(checks, emptyIssuer("additionalServiceAccountIssuers has an empty item"))
	}
	for _, key := range c.RepeatedKeys {
		checks = append(checks, Found(check.ManifestRepeatedKey, Warn, "%s; like kOps, this reads the last and drops the other", key).
			WithRemedy("Merge the two."))
	}
	for _, issuer := range planned {
		if slices.Contains(c.Authenticators, issuer) {
			checks = append(checks, Found(check.IssuerAuthenticatorClash, Fail, "%s is also the issuer of an OIDC or JWT authenticator, and from Kubernetes 1.30 an API server given both does not start", issuer).
				WithRemedy("Choose another URL for service accounts."))
		}
	}
	return checks
}

func emptyIssuer(what string) Check {
	return Found(check.IssuerEmpty, Fail, "%s, which kOps passes on as it is, and an API server given an empty issuer does not start", what).
		WithRemedy("Remove the line, or fill in the issuer. A template may have left a variable unset.")
}

func checkOverrides(c Cluster) Checks {
	var checks Checks
	for _, name := range c.FlagOverrides {
		checks = append(checks, Found(check.IssuerOverride, Fail, "%s sets --service-account-issuer behind kOps' back, so the spec doesn't tell what a server boots with", name).
			WithRemedy("Put its issuers into serviceAccountIssuer and additionalServiceAccountIssuers, remove it, and roll the control plane first."))
	}
	return checks
}

// checkURL checks an issuer by the rules of OIDC discovery and, if it gets a provider, of IAM.
func checkURL(issuer string, provider bool) Check {
	id := check.IssuerURL
	u, err := url.Parse(issuer)
	var fault string
	switch {
	case err != nil || strings.ContainsFunc(issuer, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune("\"'`\\,<>", r) }):
		fault = "is not a plain URL"
	case !strings.HasPrefix(issuer, "https://") || u.Hostname() == "":
		fault = "is not an https URL"
	case u.User != nil || strings.ContainsAny(issuer, "?#"):
		fault = "has a user, a query or a fragment"
	case provider && u.Port() != "":
		fault = "has a port, which IAM refuses"
	case provider && strings.HasSuffix(issuer, "/"):
		fault = "has a trailing slash, from which kOps would make a key URL with two"
	case provider && len(issuer) > 255:
		fault = "is longer than the 255 characters that IAM allows"
	case provider && !validProviderURL.MatchString(issuer):
		fault = "doesn't mean the same in a URL, an ARN and a trust policy: keep to letters, digits, dots, hyphens and underscores"
	default:
		return Found(id, Pass, "%s is a valid issuer", issuer)
	}
	if u != nil && u.User != nil {
		issuer = u.Redacted()
	}
	return Found(id, Fail, "the target %q %s", issuer, fault).WithRemedy("Use a URL of the form https://HOST/PATH.")
}

// checkTarget checks NEW and its store, and that neither disturbs OLD's documents.
func (m Migration) checkTarget(c Cluster) Checks {
	checks := Checks{checkURL(m.To, false)}
	if m.Store != nil {
		checks = m.Store.Validate(m.To, c.StateStores)
	}
	old, inSpec := m.Original.Discovery.store()
	switch {
	case inSpec && (m.Store == nil || m.Store.same(old)):
		checks = append(checks, Found(check.DiscoverySameStore, Fail, "%s is served from %s, and its documents must stay there until the drop", m.From, old).
			WithRemedy("Give the new issuer another bucket or prefix with --discovery-store. If nothing reads that store, take serviceAccountIssuerDiscovery out of the manifest."))
	case m.Store != nil && m.Store.isAt(m.From):
		checks = append(checks, sameStore(m.From, *m.Store))
	}
	return checks
}

func (m Migration) checkBeforeSwitch(c Cluster) Checks {
	var checks Checks
	if features := c.IRSAFeatures(); len(features) > 0 && !m.ServesOld() && m.Store != nil {
		checks = append(checks, tooEarly(features))
	}
	if m.Store != nil {
		checks = append(checks, checkOwnKey(c)...)
	}
	return checks
}

// CheckVerifiers is the warning before the signer changes to next, where there is no cluster to look at.
func CheckVerifiers(signer, next string) Check {
	return Found(check.VerifiersOutside, Warn, "whatever verifies this cluster's tokens from outside and pins %s (Vault, other clouds, IAM roles in other accounts) breaks at the switch, and no manifest shows it", signer).
		WithRemedy("Make each of them accept %s as well before the switch. A live plan names those that the cluster shows.", next)
}

func tooEarly(features []string) Check {
	return Found(check.IRSATooEarly, Fail, "%s takes AWS access away from the instance roles, or stops pods, before IRSA works", strings.Join(features, " and ")).
		WithRemedy("Take it out, and turn it on after the migration.")
}

func checkAudience(c Cluster) Checks {
	d := c.Fields.Discovery
	if d == nil || !d.EnableProvider || slices.Contains(d.AdditionalAudiences, STSAudience) {
		return nil
	}
	return Checks{Found(check.DiscoveryAudience, Warn, "additionalAudiences lacks %s, which most AWS add-ons ask for; kOps removes it from the IAM provider", STSAudience).
		WithRemedy("Add %s to serviceAccountIssuerDiscovery.additionalAudiences.", STSAudience)}
}

func checkGroups(c Cluster) Checks {
	var checks Checks
	controlPlane := 0
	for _, g := range c.Groups {
		if g.ControlPlane {
			controlPlane += g.MinSize
		}
		for _, found := range checkRollable(g) {
			found.Subject = g.Name
			checks = append(checks, found)
		}
	}
	if controlPlane > 0 && controlPlane < 3 {
		checks = append(checks, Found(check.ControlPlaneSingle, Warn, "with fewer than three control-plane instances, the API is down during each replacement").
			WithRemedy("Running pods carry on. Pick a time at which some minutes without the API, three times over, do no harm."))
	}
	return checks
}

// checkRollable refuses a group in which an API server could keep its old issuers through a roll.
func checkRollable(g Group) Checks {
	id := check.GroupsRollable
	var checks Checks
	if g.APIServer && g.KeepsInstances {
		checks = append(checks, Found(id, Fail, "group %s has drainAndTerminate: false, so `kops rolling-update` exits 0 and replaces nothing", g.Name).
			WithRemedy("Set rollingUpdate.drainAndTerminate to true for the group, and apply that first."))
	}
	if g.APIServer && g.WarmPool {
		checks = append(checks, Found(id, Fail, "group %s has a warm pool, whose stopped instances can start an API server with the issuers of an earlier stage", g.Name).
			WithRemedy("Set warmPool.maxSize to 0 for the group until the migration is over, and apply that first."))
	}
	if g.UnknownRole != "" {
		checks = append(checks, Found(id, Fail, "group %s has the role %q, and only ControlPlane and APIServer groups are rolled and watched", g.Name, g.UnknownRole).
			WithRemedy("If it runs neither an API server nor a controller manager, waive this check. Otherwise the cluster is not supported."))
	}
	return checks
}
