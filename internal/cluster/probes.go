package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/english"
	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/evidence/probe"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// DefaultProbeImage is the image of probe pods unless another is given. It is the
// Kubernetes project's copy of busybox, from the registry that every kOps node pulls from.
// The digest is that of its promotion, in registry.k8s.io/images/k8s-staging-e2e-test-images/images.yaml
// of github.com/kubernetes/k8s.io. It covers all architectures.
const DefaultProbeImage = "registry.k8s.io/e2e-test-images/busybox:1.37.0-1@sha256:0ffbe172f8d245c83f285c6992b452c53d085661e03ddfd3b484332026e6c8bb"

// Probes says how probe pods are run. Zero values get defaults.
type Probes struct {
	// Image must be busybox, and is used as it is. The default is [DefaultProbeImage],
	// under the name that the cluster's spec.assets gives it.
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
		Image:     p.Image,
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

// withProbeImage fills in the default image.
func (c *Cluster) withProbeImage(ctx context.Context, p Probes) Probes {
	if p.Image != "" {
		return p
	}
	var err error
	if p.Image, err = probe.MirroredImage(ctx, c.client, DefaultProbeImage); err != nil && ctx.Err() == nil {
		c.say("the probes use %s, whatever spec.assets says: %v", p.Image, err)
	}
	return p
}

// nodesNow returns all nodes, and the time by which their states were judged.
func (c *Cluster) nodesNow(ctx context.Context) ([]*holders.Node, time.Time, error) {
	now, err := c.Now(ctx)
	if err != nil {
		return nil, now, err
	}
	nodes, err := inventory.Nodes(ctx, c.client, now)
	return nodes, now, err
}

// fitNodes returns the names of the nodes on which a probe is worth starting.
func fitNodes(nodes []*holders.Node, kind probe.Kind) []string {
	var names []string
	for _, node := range nodes {
		if node.Unfit(kind) == nil {
			names = append(names, node.Name)
		}
	}
	return names
}

// probeNodes returns a reading for each node that needs one.
func (c *Cluster) probeNodes(ctx context.Context, p Probes, q holders.Question) (map[string]*probe.Reading, error) {
	readings := map[string]*probe.Reading{}
	if !q.NodeProbe {
		return readings, nil
	}
	nodes, _, err := c.nodesNow(ctx)
	if err != nil {
		return nil, err
	}
	nodes = slices.DeleteFunc(nodes, func(node *holders.Node) bool { return !q.NeedsProbe(node) })
	fit, runner := fitNodes(nodes, probe.Node), c.probeRunner(c.withProbeImage(ctx, p), "node probes")
	if len(fit) > 0 {
		c.say("reading token claims on %s, with a short-lived pod in %s on each", english.Plural(len(fit), "node"), runner.Namespace)
	}
	results := runner.Read(ctx, fit)
	for _, node := range nodes {
		reading := results[node.Name]
		reading.Err = node.Explain(cmp.Or(node.Unfit(probe.Node), reading.Err))
		readings[node.Name] = &reading
	}
	c.tidyProbes(ctx, p)
	return readings, ctx.Err()
}

// Sandboxes starts a pod on the pod network of every node, which proves that the
// CNI plugin there authenticates. The id of its checks is nodes.sandbox. A control plane
// that isolateMasters keeps off the pod network is left out.
//
// It judges the nodes that exist both when it starts and when it ends, and gives
// those that are booting or leaving the probe's timeout to come up or go. So it
// can pass in a cluster in which some node is always joining or leaving.
func (c *Cluster) Sandboxes(ctx context.Context, p Probes) issuer.Checks {
	const what = "find out whether new pods start"
	before, _, err := c.nodesNow(ctx)
	if err != nil {
		return issuer.Checks{kube.Unknown(check.NodesSandbox, what, err)}
	}
	isolated := c.isolatedNodes(ctx)
	before = slices.DeleteFunc(before, func(node *holders.Node) bool { return slices.Contains(isolated, node.Name) })
	fit, runner := fitNodes(before, probe.Sandbox), c.probeRunner(c.withProbeImage(ctx, p), "sandbox probes")
	c.say("starting a short-lived pod in %s on %s", runner.Namespace, english.Plural(len(fit), "node"))
	results := runner.Sandboxes(ctx, fit)
	c.tidyProbes(ctx, p)

	outcomes := make(map[string]error, len(before))
	for _, node := range before {
		outcomes[node.Name] = node.Explain(cmp.Or(node.Unfit(probe.Sandbox), results[node.Name]))
	}
	after, now, err := c.nodesNow(ctx)
	after = slices.DeleteFunc(after, func(node *holders.Node) bool {
		_, existed := outcomes[node.Name]
		return !existed
	})
	if err == nil && len(after) == 0 {
		err = errors.New("the cluster has no nodes")
	}
	if err != nil {
		return issuer.Checks{kube.Unknown(check.NodesSandbox, what, err)}
	}
	var checks issuer.Checks
	for _, node := range after {
		if err := node.Explain(outcomes[node.Name]); err != nil {
			checks = append(checks, sandboxFinding(node.Name, err, now))
		}
	}
	message := fmt.Sprintf("a new pod starts on every node (%d)", len(after))
	if len(isolated) > 0 {
		message += ", leaving out the isolated control plane"
	}
	return issuer.OrPass(check.NodesSandbox, checks, message)
}

// isolatedNodes returns the nodes of API servers that have isolateMasters. It shows in that
// their kubelets serve no logs, which kOps otherwise turns on. A node that can't be asked is not isolated.
func (c *Cluster) isolatedNodes(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	pods := c.client.CoreV1().Pods(metav1.NamespaceSystem)
	nodes, _ := kube.Collect(ctx, pods.List, metav1.ListOptions{LabelSelector: "k8s-app=kube-apiserver"}, func(pod *corev1.Pod) (string, bool) {
		_, err := pods.GetLogs(pod.Name, &corev1.PodLogOptions{Container: pod.Spec.Containers[0].Name, LimitBytes: new(int64(1))}).DoRaw(ctx)
		return pod.Spec.NodeName, apierrors.IsMethodNotSupported(err)
	})
	return nodes
}

func sandboxFinding(node string, err error, now time.Time) issuer.Check {
	var finding issuer.Check
	switch {
	case probe.IsTemporary(err):
		finding = issuer.Found(check.NodesSandbox, issuer.Waiting, "no new pod has started on node %s yet: %v", node, err).
			WithRemedy("Wait for the node to come up or to go.")
		finding.Until = now.Add(holders.NodeRecheck)
	case errors.Is(err, probe.ErrFull):
		// It starts no pod whatever the issuer, and holders.nodes answers for the token on its host.
		finding = issuer.Found(check.NodesSandbox, issuer.Warn, "no new pod was tried on node %s: %v", node, err)
	case errors.Is(err, probe.ErrNoNetwork):
		finding = issuer.Found(check.NodesSandbox, issuer.Fail, "on node %s %v", node, err).
			WithRemedy("If the plugin is Unauthorized, its token in %s is refused: delete the CNI's pod on that node, which writes a new one.", probe.CNIFolder)
	default:
		finding = issuer.Found(check.NodesSandbox, issuer.Unknown, "whether a new pod starts on node %s is not known: %v", node, err).
			WithRemedy("Repair or replace the node, or use --probe-namespace or --probe-image if the probe itself is refused.")
	}
	finding.Subject = node
	return finding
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
