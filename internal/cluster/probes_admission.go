package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/english"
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
	runner := c.probeRunner(c.withProbeImage(ctx, Probes{Image: needs.ProbeImage, Namespace: needs.ProbeNamespace, Timeout: needs.ProbeTimeout, Parallel: needs.ProbeParallel}), "node probes")
	kinds := []probe.Kind{probe.Node, probe.Sandbox}
	if needs.SkipNodeProbe {
		kinds = kinds[1:]
	}
	var checks issuer.Checks
	for _, kind := range kinds {
		switch err := runner.DryRun(ctx, kind, nodes[i].Name); {
		case err == nil:
		case isDenial(err):
			checks = append(checks, refusal(kind, runner.Namespace, err))
		default:
			checks = append(checks, kube.Unknown(check.ProbesAdmitted, fmt.Sprintf("try the %s probe in %s", kind, runner.Namespace), err))
		}
	}
	for _, node := range nodes {
		if node.Windows {
			finding := issuer.Found(check.ProbesAdmitted, issuer.Fail, "node %s runs Windows, where the probes that the gate before the drop needs can't run", node.Name).
				WithRemedy("Remove the node for the migration. Or waive this, and at the drop %s and %s for that node.", check.HoldersNodes, check.NodesSandbox)
			finding.Subject = node.Name
			checks = append(checks, finding)
		}
	}
	if needs.StartProbes && !needs.SkipNodeProbe && len(checks) == 0 {
		return c.rehearseProbes(ctx, runner, nodes)
	}
	if needs.ProbeImage == "" && runner.Image != DefaultProbeImage {
		// `kops get assets --copy` doesn't know this image.
		checks = append(checks, issuer.Found(check.ProbesAdmitted, issuer.Warn, "by spec.assets the probes pull %s, and a dry run can't tell whether it is there", runner.Image).
			WithRemedy("Unless that is a pull-through proxy, copy %s to it with all its architectures, which keeps the digest, or give --probe-image. `issuer-migrate verify` tries the pull.", DefaultProbeImage))
	}
	return issuer.OrPass(check.ProbesAdmitted, checks, fmt.Sprintf("a dry run of the probes is admitted in %s, with the image %s", runner.Namespace, runner.Image))
}

// isDenial tells a policy's answer from a failure to get one. A webhook chooses its own status code.
func isDenial(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsNotFound(err) || apierrors.IsBadRequest(err) ||
		strings.Contains(err.Error(), "denied the request")
}

func refusal(kind probe.Kind, namespace string, err error) issuer.Check {
	finding := issuer.Found(check.ProbesAdmitted, issuer.Fail, "the %s probe, which the gate before the drop needs, would be refused in %s: %v", kind, namespace, err).
		WithRemedy("Exempt pods with the label %s from that policy, make room in that quota, or choose another --probe-namespace or --probe-image.", probe.Label)
	if kind == probe.Node {
		finding.Remedy += " The node probe needs the Pod Security level privileged; --node-probe=false does without it."
		return finding.WithFlag("--node-probe=false")
	}
	return finding
}

// rehearseProbes reads every node that is up, so that whatever would keep the last
// gate from reading one shows before any server is replaced.
func (c *Cluster) rehearseProbes(ctx context.Context, runner probe.Runner, nodes []*holders.Node) (checks issuer.Checks) {
	fit := fitNodes(slices.DeleteFunc(slices.Clone(nodes), func(node *holders.Node) bool { return node.State != kube.NodeSettled }), probe.Node)
	c.say("trying the node probe on %s", english.Plural(len(fit), "node"))
	readings := runner.Read(ctx, fit)
	// A node may have begun to leave in the meantime.
	nodes, _, err := c.nodesNow(ctx)
	if err != nil {
		return issuer.Checks{kube.Unknown(check.ProbesAdmitted, "try the probes", err)}
	}
	for _, node := range nodes {
		if err := node.Explain(readings[node.Name].Err); err != nil && !probe.IsTemporary(err) {
			finding := issuer.Found(check.ProbesAdmitted, issuer.Fail, "the node probe, which the gate before the drop needs, can't read node %s: %v", node.Name, err).
				WithRemedy("Remove the cause, or give a --probe-image that the node can pull. --node-probe=false goes by pod ages instead.").WithFlag("--node-probe=false")
			finding.Subject = node.Name
			checks = append(checks, finding)
		}
	}
	return issuer.OrPass(check.ProbesAdmitted, checks, fmt.Sprintf("the node probe was tried on %s, in %s with the image %s", english.Plural(len(fit), "node"), runner.Namespace, runner.Image))
}
