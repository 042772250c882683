package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/evidence/probe"
	"issuer-migrate/pkg/issuer"
)

// DefaultProbeImage is the image of probe pods unless another is given.
const DefaultProbeImage = "busybox:1.37.0"

// Probes says how probe pods are run. Zero values get defaults.
type Probes struct {
	// Image must be busybox. The default is [DefaultProbeImage].
	Image string
	// Namespace must allow host paths and the host's network. The default is kube-system.
	Namespace string
	// Parallel is how many probes exist at a time. The default is 50.
	Parallel int
	// Timeout is how long one probe may take, image pull included. The default is 2 minutes.
	Timeout time.Duration
}

func (c *Cluster) probeRunner(p Probes, what string) probe.Runner {
	return probe.Runner{
		Client:    c.client,
		Image:     cmp.Or(p.Image, DefaultProbeImage),
		Namespace: cmp.Or(p.Namespace, metav1.NamespaceSystem),
		Parallel:  cmp.Or(max(p.Parallel, 0), 50),
		Timeout:   cmp.Or(max(p.Timeout, 0), 2*time.Minute),
		Progress: func(done, total int) {
			if done%100 == 0 {
				c.say("%s: %d of %d nodes done", what, done, total)
			}
		},
	}
}

// probeNodes returns a reading for each node that needs one.
func (c *Cluster) probeNodes(ctx context.Context, p Probes, q holders.Question) (map[string]*probe.Reading, error) {
	readings := map[string]*probe.Reading{}
	if !q.NodeProbe {
		return readings, nil
	}
	nodes, err := inventory.Nodes(ctx, c.client)
	if err != nil {
		return nil, err
	}
	var fit []string
	for _, node := range nodes {
		switch err := node.Unfit(true); {
		case !q.NeedsProbe(node):
		case err != nil:
			readings[node.Name] = &probe.Reading{Err: err}
		default:
			fit = append(fit, node.Name)
		}
	}
	runner := c.probeRunner(p, "node probes")
	if len(fit) > 0 {
		c.say("reading token claims on %s, with a short-lived pod in %s on each", plural(len(fit), "node"), runner.Namespace)
	}
	for name, reading := range runner.Read(ctx, fit) {
		readings[name] = &reading
	}
	c.tidyProbes(ctx, p)
	return readings, ctx.Err()
}

// Sandboxes starts a pod on the pod network of every node, which proves that the
// CNI plugin there authenticates. The id of its checks is nodes.sandbox.
func (c *Cluster) Sandboxes(ctx context.Context, p Probes) issuer.Checks {
	const id = "nodes.sandbox"
	nodes, err := inventory.Nodes(ctx, c.client)
	if err == nil && len(nodes) == 0 {
		err = errors.New("the cluster has no nodes")
	}
	if err != nil {
		return issuer.Checks{unknown(id, "find out whether new pods start", err)}
	}
	var fit []string
	for _, node := range nodes {
		if node.Unfit(false) == nil {
			fit = append(fit, node.Name)
		}
	}
	runner := c.probeRunner(p, "sandbox probes")
	c.say("starting a short-lived pod in %s on %s", runner.Namespace, plural(len(fit), "node"))
	results := runner.Sandboxes(ctx, fit)
	c.tidyProbes(ctx, p)

	var checks issuer.Checks
	for _, node := range nodes {
		switch err := cmp.Or(node.Unfit(false), results[node.Name]); {
		case errors.Is(err, probe.ErrNoNetwork):
			checks = append(checks, issuer.Check{
				ID: id, Result: issuer.Fail, Subject: node.Name,
				Message: fmt.Sprintf("on node %s %v", node.Name, err),
				Remedy:  "If the plugin is Unauthorized, its token in " + probe.CNIFolder + " is refused: delete the CNI's pod on that node, which writes a new one.",
			})
		case err != nil:
			checks = append(checks, issuer.Check{
				ID: id, Result: issuer.Unknown, Subject: node.Name,
				Message: fmt.Sprintf("whether a new pod starts on node %s is not known: %v", node.Name, err),
				Remedy:  "Repair or replace the node, or use --probe-namespace or --probe-image if the probe itself is refused.",
			})
		}
	}
	return orPass(id, checks, fmt.Sprintf("a new pod starts on every node (%d)", len(nodes)))
}

// RemoveProbes removes the probe pods that killed runs left behind. It leaves
// alone those that a run may still be waiting for.
func (c *Cluster) RemoveProbes(ctx context.Context, p Probes) error {
	now, err := c.Now(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return c.probeRunner(p, "").Sweep(ctx, now)
}

// tidyProbes is RemoveProbes where a failure must not spoil the evidence.
func (c *Cluster) tidyProbes(ctx context.Context, p Probes) {
	if err := c.RemoveProbes(ctx, p); err != nil && ctx.Err() == nil {
		c.say("probe pods of earlier runs may be left: %v", err)
	}
}
