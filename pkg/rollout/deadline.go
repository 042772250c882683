package rollout

import (
	"cmp"
	"os"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"issuer-migrate/pkg/issuer"
)

// limit is a time by which work must have ended. The zero value is no limit.
type limit struct {
	at   time.Time
	what string
}

func (l limit) or(other limit) limit {
	if l.at.IsZero() || !other.at.IsZero() && other.at.Before(l.at) {
		return other
	}
	return l
}

// credentialsExpiry finds the end of the credentials that can't renew themselves:
// a client certificate (kOps' admin ones last 18 h), and AWS keys in the environment.
func credentialsExpiry(kube *rest.Config) limit {
	var first limit
	certs, err := cert.ParseCertsPEM(kube.CertData)
	if err != nil && kube.CertFile != "" {
		certs, _ = cert.CertsFromFile(kube.CertFile)
	}
	if len(certs) > 0 {
		first = limit{certs[0].NotAfter, "the kubeconfig's client certificate expires"}
	}
	if at, err := time.Parse(time.RFC3339, cmp.Or(os.Getenv("AWS_CREDENTIAL_EXPIRATION"), os.Getenv("AWS_SESSION_EXPIRATION"))); err == nil {
		first = first.or(limit{at, "the AWS credentials expire"})
	}
	return first
}

// usualRoll is what a replacement is expected to take until one has been timed.
const usualRoll = 10 * time.Minute

// requireTime halts the run if one more replacement would be cut short.
func (r *run) requireTime(stage issuer.Stage) error {
	end := r.expiry.or(limit{r.config.Deadline, "--deadline is"})
	needed := cmp.Or(r.longestRoll*3/2, usualRoll)
	if stage == issuer.Drop {
		needed += r.canaryWindow()
	}
	// Restoring OLD after the canary has tripped is not put off.
	if end.at.IsZero() || r.restoring() || r.clock.now().Add(needed).Before(end.at) {
		return nil
	}
	check := issuer.Found("roll.deadline", issuer.Waiting, "%s at %s, and the next replacement may take %s, so it was not started",
		end.what, end.at.UTC().Format(time.RFC3339), needed.Round(time.Second)).
		WithRemedy("The cluster can stay as it is. Run the same command again with a later deadline or fresh credentials.")
	check.Until = r.clock.now()
	return r.require(stage, check)
}
