package apiserver

import (
	"cmp"
	"maps"
	"net"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// instance is a machine that runs an API server, or may. It lacks node while
// it boots and after it is terminated, and pod until kubelet has made a mirror.
type instance struct {
	name  string
	node  *corev1.Node
	pod   *corev1.Pod
	flags flags
	// address and host are the signs of life that it has: its entry in the
	// endpoints and the host name in its lease.
	address, host string
	// silent is true if it has no Node and no sign of life, in a cluster where living servers have one.
	silent bool
}

// instances sorts the traces in a census by the machine that they belong to.
// A trace that belongs to no known machine makes an instance by itself.
func (c census) instances() []*instance {
	var registered, orphans []*instance
	mirrored := map[string]bool{}
	for _, pod := range c.pods {
		in := &instance{name: pod.Spec.NodeName, node: c.nodes[pod.Spec.NodeName], pod: pod, flags: parseFlags(pod)}
		mirrored[in.name] = true
		if in.node != nil {
			registered = append(registered, in)
		} else {
			orphans = append(orphans, in)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.nodes)) {
		if !mirrored[name] {
			registered = append(registered, &instance{name: name, node: c.nodes[name]})
		}
	}
	// An address is in one place at a time. If a registered machine has an orphan's, the orphan is no more.
	orphans = slices.DeleteFunc(orphans, func(orphan *instance) bool {
		return slices.ContainsFunc(registered, func(in *instance) bool { return in.hasAddress(orphan.ip()) })
	})

	all := slices.Concat(registered, orphans)
	addresses := assign(c.addresses, all, (*instance).hasAddress, func(in *instance, address string) { in.address = address })
	hosts := assign(c.hosts, all, (*instance).hasHost, func(in *instance, host string) { in.host = host })
	if len(hosts) == len(c.hosts) {
		// Host names are unlike node names here, so all that tells is a surplus of leases.
		hosts = hosts[min(len(registered), len(hosts)):]
	}
	telling := slices.ContainsFunc(registered, func(in *instance) bool { return in.address != "" || in.host != "" })
	for _, orphan := range orphans {
		orphan.silent = telling && orphan.address == "" && orphan.host == ""
	}
	// Nothing ties a stray address to a stray lease, but one server leaves one of each.
	for i := range max(len(addresses), len(hosts)) {
		in := &instance{address: at(addresses, i), host: at(hosts, i)}
		in.name = cmp.Or(in.address, in.host)
		all = append(all, in)
	}
	slices.SortStableFunc(all, func(a, b *instance) int { return cmp.Compare(a.name, b.name) })
	return all
}

// assign gives each trace to the first instance that has it, and returns the rest.
func assign(traces []string, instances []*instance, has func(*instance, string) bool, give func(*instance, string)) (rest []string) {
	for _, trace := range traces {
		if i := slices.IndexFunc(instances, func(in *instance) bool { return has(in, trace) }); i >= 0 {
			give(instances[i], trace)
		} else {
			rest = append(rest, trace)
		}
	}
	return rest
}

func at(list []string, i int) string {
	if i < len(list) {
		return list[i]
	}
	return ""
}

// ip returns the address at which the server listens.
func (in *instance) ip() string {
	if in.node != nil {
		for _, address := range in.node.Status.Addresses {
			if address.Type == corev1.NodeInternalIP {
				return address.Address
			}
		}
	}
	if in.pod != nil {
		return cmp.Or(in.pod.Status.HostIP, in.pod.Status.PodIP)
	}
	return ""
}

func (in *instance) hasAddress(address string) bool {
	known := []string{in.ip(), in.flags.advertised}
	if in.node != nil {
		for _, a := range in.node.Status.Addresses {
			known = append(known, a.Address)
		}
	}
	ip := net.ParseIP(address)
	return ip != nil && slices.ContainsFunc(known, func(k string) bool { return ip.Equal(net.ParseIP(k)) })
}

func (in *instance) hasHost(host string) bool {
	known := []string{in.name}
	if in.node != nil {
		known = append(known, in.node.Labels[corev1.LabelHostname])
		for _, a := range in.node.Status.Addresses {
			if a.Type == corev1.NodeHostName || a.Type == corev1.NodeInternalDNS {
				known = append(known, a.Address)
			}
		}
	}
	return slices.ContainsFunc(known, func(k string) bool { return k != "" && shortName(k) == host })
}

// id takes in the machine's UUID, as a machine that gets the name of a dead one may inherit its Node.
func (in *instance) id() string {
	switch {
	case in.node != nil && in.node.Status.NodeInfo.SystemUUID != "":
		return string(in.node.UID) + "/" + in.node.Status.NodeInfo.SystemUUID
	case in.node != nil:
		return string(in.node.UID)
	case in.pod != nil:
		return "pod/" + string(in.pod.UID)
	}
	return "trace/" + in.name
}

// describe returns what is known of the server without asking it.
func (in *instance) describe() issuer.Server {
	server := issuer.Server{Node: in.name, ID: in.id(), Audiences: in.flags.audiences, Leaving: true}
	if in.node == nil {
		return server
	}
	has := func(label string) bool { _, ok := in.node.Labels[label]; return ok }
	// kOps labels a Node some time after it registers. Until then, assume that it holds etcd.
	server.ControlPlane = has(labelControlPlane) || has(labelMaster) || !has(labelAPIServer)
	// Only a hint: a Node has this label if its group lists it in nodeLabels, and most don't.
	server.Group = in.node.Labels["kops.k8s.io/instancegroup"]
	// A roll whose drain timed out leaves this taint, and the server out of its load balancer, even after an uncordon.
	server.Cordoned = in.node.Spec.Unschedulable || slices.ContainsFunc(in.node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Key == "kops.k8s.io/scheduled-for-update"
	})
	server.Leaving = in.node.DeletionTimestamp != nil
	return server
}

// nodeProblem says what keeps the server from being Ready, its own health aside.
func (in *instance) nodeProblem() string {
	switch {
	case in.node == nil:
		return "its Node is gone"
	case in.node.DeletionTimestamp != nil:
		return "its Node is being deleted"
	case !kube.IsNodeReady(in.node):
		return "its Node is not Ready"
	}
	return ""
}

// whyNoPod describes an instance that has no mirror pod, and so can't be asked.
func (in *instance) whyNoPod() string {
	switch {
	case in.node != nil:
		return "its Node has no kube-apiserver mirror pod yet"
	case in.address != "":
		return "it has no Node or mirror pod, but is still among the endpoints of the Service default/kubernetes"
	}
	return "it has no Node or mirror pod, but renewed its identity lease moments ago"
}
