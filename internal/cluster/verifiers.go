package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// harmlessAudiences need nobody's consent.
var harmlessAudiences = []string{
	// Their programs hand the token to an API server in a TokenReview, which takes every accepted issuer.
	"istio-ca", "identity.l5d.io", "system:konnectivity-server",
	// The checks of the discovery documents and the roles cover AWS.
	issuer.STSAudience, "amazonaws.com", "sts.amazonaws.com.cn",
	// Only EKS takes this one. AWS' provider for the Secrets Store CSI driver asks for it everywhere.
	"pods.eks.amazonaws.com",
}

var apiServerName = regexp.MustCompile(`^(https://)?(kubernetes($|[.:])|api($|\.))`)

// maxCallersKept bounds what goes into the record. An endpoint that is open to all has any number of them.
const maxCallersKept = 100

// Verifiers names what may verify the cluster's tokens without asking an API
// server, and so may refuse them once the signer changes: the audiences that
// workloads get tokens for, and the callers of the discovery paths.
// It goes by Incoming, Servers and the audit logs of the search. A search by key
// names only the audiences, since whoever fetches the keys gets the new one by itself.
//
// Each roll takes the logs with it. So it also returns what it says of each caller, by
// its subject, and names again those of earlier, which is that result of an earlier call.
func (c *Cluster) Verifiers(ctx context.Context, s Search, earlier map[string]string) (issuer.Checks, map[string]string) {
	c.say("looking for verifiers outside the cluster")
	workloads := inventory.ListWorkloads(ctx, c.client)
	var checks issuer.Checks
	for _, gap := range workloads.Gaps {
		checks = append(checks, gap.Check(check.VerifiersOutside, "tokens that are meant for outside verifiers"))
	}

	for _, audience := range slices.Sorted(maps.Keys(workloads.ByAudience)) {
		// An audience that the servers take as well may still be meant for Vault, unless it is a name of theirs.
		own := slices.ContainsFunc(s.Servers, func(server issuer.Server) bool {
			return slices.Contains(server.Audiences, audience) && (apiServerName.MatchString(audience) || server.Issuers.Accepts(audience))
		})
		if !own && !slices.Contains(harmlessAudiences, audience) {
			checks = append(checks, s.verifier(audience,
				fmt.Sprintf("tokens for the audience %q go to %s", audience, strings.Join(workloads.ByAudience[audience], ", "))))
		}
	}
	const none = "no pod, workload or CSI driver asks for a token with a foreign audience"
	if s.Keys != nil {
		return issuer.OrPass(check.VerifiersOutside, checks, none), nil
	}
	callers, logs, unread := c.discoveryCallers(ctx, s)
	checks = append(unread, checks...)
	named := map[string]string{}
	maps.Copy(named, earlier)
	for subject, caller := range callers {
		who := caller.User
		if account, ok := claims.Account(caller.User); ok && len(workloads.ByAccount[account]) > 0 {
			who += ", the account of " + strings.Join(workloads.ByAccount[account], ", ") + ","
		}
		named[claims.Redact(subject)] = claims.Redact(fmt.Sprintf("%.300s fetches the issuer's discovery document or keys (%.100q from %s, last at %s)",
			who, caller.Agent, cmp.Or(caller.Address, "an unknown address"), caller.Last.UTC().Format(time.RFC3339)))
	}
	for i, subject := range slices.Sorted(maps.Keys(named)) {
		if checks = append(checks, s.verifier(subject, named[subject])); i >= maxCallersKept {
			delete(named, subject)
		}
	}
	return issuer.OrPass(check.VerifiersOutside, checks, none+", and "+logs), named
}

// patternSyntax is what a waiver would take for a pattern, and what can't be typed.
var patternSyntax = regexp.MustCompile(`[*?\[\]\\\s\pC]`)

func (s Search) verifier(subject, found string) issuer.Check {
	finding := issuer.Found(check.VerifiersOutside, issuer.Fail, "%s; a verifier that pins the outgoing issuer refuses new tokens", claims.Redact(found)).
		WithRemedy("Make that verifier accept %s as well, or see that it only asks the API server. Then waive this.", cmp.Or(s.Incoming, "the next issuer")).
		WithFix(issuer.Consent)
	if s.Keys != nil {
		finding.Message = claims.Redact(found) + "; a verifier that was given a copy of the keys refuses new tokens"
		finding.Remedy = "See that it fetches the issuer's keys or asks the API server, or after the stage trust give it what `kubectl get --raw /openid/v1/jwks` shows. Then waive this."
	}
	finding.Subject = patternSyntax.ReplaceAllString(claims.Redact(subject), "_")
	return finding
}

// discoveryCallers returns the last call of each caller by its subject, a clause
// that says what the logs show if there is none, and what could not be read.
func (c *Cluster) discoveryCallers(ctx context.Context, s Search) (callers map[string]audit.Visitor, shown string, unread issuer.Checks) {
	note := func(what string, result issuer.Result, err error) {
		gap := kube.Unknown(check.VerifiersOutside, "look for callers of the discovery paths in "+what, err)
		gap.Subject, gap.Result = "audit-log", result
		if result == issuer.Warn {
			gap.Remedy = "Look there yourself, or pass a copy with --audit-log."
		}
		unread = append(unread, gap)
	}
	log, err := c.auditLog(ctx, s)
	if err != nil {
		note("the audit logs", issuer.Unknown, err)
	}
	shown = "the audit logs show no caller of the discovery paths"
	if len(log.Servers) == 0 {
		shown += ", though only shipped ones were read"
	}
	if len(log.Servers)+len(s.AuditLogs) == 0 {
		shown = "no audit log was there to show callers of the discovery paths"
	}
	for _, server := range log.Servers {
		switch {
		case server.Failing() || apierrors.IsForbidden(server.Err):
			note("the audit log of "+server.Node, issuer.Unknown, server.Err)
		case server.Err != nil: // no run could read it, so it is as good as none
			note("the audit log of "+server.Node, issuer.Warn, server.Err)
		case server.Policy == nil || !server.Policy.LogsDiscovery():
			shown = "the audit logs show no caller of the discovery paths, though their policy may leave those out"
		}
	}

	var since time.Time
	for _, server := range log.Servers {
		if server.Since.After(since) {
			since = server.Since
		}
	}
	if !since.IsZero() {
		shown = "since " + since.UTC().Format(time.RFC3339) + " " + shown
	}

	callers = map[string]audit.Visitor{}
	for _, visitor := range log.Discovery {
		if subject := callerSubject(visitor); !visitor.Last.Before(callers[subject].Last) {
			callers[subject] = visitor
		}
	}
	return callers, shown, unread
}

// callerSubject stays the same from run to run, so it has neither an address nor a version.
func callerSubject(visitor audit.Visitor) string {
	if account, ok := claims.Account(visitor.User); ok {
		return account
	}
	if visitor.User != "" && visitor.User != "system:anonymous" {
		return visitor.User
	}
	program, _, _ := strings.Cut(visitor.Agent, "/")
	return "anonymous/" + program
}
