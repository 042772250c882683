package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/evidence/probe"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// tryProbes creates each kind of probe as a dry run, so that Pod Security, a
// LimitRange, a quota or a webhook that refuses it shows before any server is replaced.
func (c *Cluster) tryProbes(ctx context.Context, needs Needs) issuer.Checks {
	nodes, _, err := c.nodesNow(ctx)
	// A policy may look up the pod's node, so it has to be a real one.
	i := slices.IndexFunc(nodes, func(node *holders.Node) bool { return !node.Windows })
	if err == nil && i < 0 {
		err = errors.New("the cluster has no Linux node")
	}
	if err != nil {
		return issuer.Checks{kube.Unknown(check.ProbesAdmitted, "try the probes", err)}
	}
	runner := c.probeRunner(c.withProbeImage(ctx, Probes{Image: needs.ProbeImage, Namespace: needs.ProbeNamespace}), "")
	kinds := []probe.Kind{probe.Node, probe.Sandbox}
	if needs.SkipNodeProbe {
		kinds = kinds[1:]
	}
	var checks issuer.Checks
	for _, kind := range kinds {
		switch err := runner.DryRun(ctx, kind, nodes[i].Name); {
		case err == nil:
		case isDenial(err):
			checks = append(checks, issuer.Found(check.ProbesAdmitted, issuer.Fail, "the %s probe, which the gate before the drop needs, would be refused in %s: %v", kind, runner.Namespace, err).
				WithRemedy("%s", admissionRemedy(kind)))
		default:
			checks = append(checks, kube.Unknown(check.ProbesAdmitted, fmt.Sprintf("try the %s probe in %s", kind, runner.Namespace), err))
		}
	}
	if needs.ProbeImage == "" && runner.Image != DefaultProbeImage {
		// `kops get assets --copy` doesn't know this image.
		checks = append(checks, issuer.Found(check.ProbesAdmitted, issuer.Warn, "by spec.assets the probes pull %s, and a dry run can't tell whether it is there", runner.Image).
			WithRemedy("Unless that is a pull-through proxy, copy %s to it, or give --probe-image. `issuer-migrate verify` tries the pull.", DefaultProbeImage))
	}
	return orPass(check.ProbesAdmitted, checks, fmt.Sprintf("a dry run of the probes is admitted in %s, with the image %s", runner.Namespace, runner.Image))
}

// isDenial tells a policy's answer from a failure to get one. A webhook chooses its own status code.
func isDenial(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsNotFound(err) || apierrors.IsBadRequest(err) ||
		strings.Contains(err.Error(), "denied the request")
}

func admissionRemedy(kind probe.Kind) string {
	remedy := "Exempt pods with the label " + probe.Label + " from that policy, make room in that quota, or choose another --probe-namespace or --probe-image."
	if kind == probe.Node {
		remedy += " The node probe needs the Pod Security level privileged; --node-probe=false does without it."
	}
	return remedy
}
