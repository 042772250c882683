package lab

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/kops/pkg/flagbuilder"
	"k8s.io/kops/pkg/kubemanifest"
)

const (
	caFile         = "/srv/kubernetes/ca.crt"
	serverDir      = "/srv/kubernetes/kube-apiserver"
	signingKeyFile = serverDir + "/service-account.key"
)

// provisionAPIServer renders the flags with kOps' own code, in nodeup's order: the additional issuers come last.
// Only the address of etcd is the lab's.
func (l *Lab) provisionAPIServer(d *disk, m *machine, node *nodeup.Config) {
	config := node.APIServerConfig
	d.write(serverDir+"/service-account.pub", []byte(config.ServiceAccountPublicKeys))
	d.certificate(serverDir+"/kubelet-api", "kubelet-api", "")
	d.certificate(serverDir+"/server", "kubernetes-master", "", slices.Concat([]string{
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + config.ClusterDNSDomain,
		"api.internal." + ClusterName, serviceIP, "127.0.0.1",
	}, strings.Fields(config.API.PublicName), config.API.AdditionalSANs, node.ApiserverAdditionalIPs)...)

	server := *config.KubeAPIServer
	server.EtcdServers, server.EtcdServersOverrides = []string{etcdURL}, nil
	server.ClientCAFile = caFile
	server.TLSCertFile, server.TLSPrivateKeyFile = serverDir+"/server.crt", serverDir+"/server.key"
	server.KubeletClientCertificate, server.KubeletClientKey = serverDir+"/kubelet-api.crt", serverDir+"/kubelet-api.key"
	server.ServiceAccountKeyFile = append(server.ServiceAccountKeyFile, serverDir+"/service-account.pub")
	server.ServiceAccountSigningKeyFile = new(signingKeyFile)

	flags, err := flagbuilder.BuildFlagsList(&server)
	d.check(err)
	flags = append(flags, "--advertise-address="+m.IP)
	slices.Sort(flags)
	for _, issuer := range server.AdditionalServiceAccountIssuers {
		flags = append(flags, "--service-account-issuer="+issuer)
	}
	pod := l.componentPod("kube-apiserver", flags...)
	container := &pod.Spec.Containers[0]
	// It sees of its machine only what nodeup lets it see.
	kubemanifest.AddHostPathMapping(pod, container, "kubernetesca", caFile)
	kubemanifest.AddHostPathMapping(pod, container, "srvkapi", serverDir)
	if log := server.AuditLogPath; log != nil && *log != "" && *log != "-" {
		kubemanifest.AddHostPathMapping(pod, container, "auditlogpathdir", path.Dir(*log), kubemanifest.WithReadWrite())
	}
	if policy := server.AuditPolicyFile; policy != "" && path.Dir(policy) != serverDir {
		kubemanifest.AddHostPathMapping(pod, container, "auditconfigdir", path.Dir(policy))
	}
	container.Ports = []corev1.ContainerPort{{Name: "https", ContainerPort: server.SecurePort, HostPort: server.SecurePort}}
	// On kOps the API server is not alone in its pod.
	pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "healthcheck", Image: BusyboxImage, Command: []string{"sleep", "inf"}})
	d.staticPod(pod)
}

// fewControllers are those that the plain shape's workloads and the product's evictions rely on. The rest only cost CPU.
const fewControllers = "clusterrole-aggregation,cronjob,daemonset,deployment,disruption,garbagecollector,job,namespace," +
	"nodelifecycle,podgc,replicaset,root-ca-cert-publisher,serviceaccount,serviceaccount-token,statefulset,ttl-after-finished"

// elected are the components that have a leader, with a Lease of the same name.
var elected = []string{"kube-controller-manager", "kube-scheduler"}

func (l *Lab) provisionControllers(d *disk) {
	controllers := fewControllers
	if l.options.Addons {
		controllers += ",endpoint,endpointslice"
	}
	if l.options.Production {
		controllers = "*"
	}
	for _, name := range elected {
		kubeconfig := "/etc/kubernetes/" + name + ".kubeconfig"
		d.kubeconfig(kubeconfig, "system:"+name, "")
		// Long leases survive a busy host; shutDown frees that of a machine that is gone.
		flags := []string{
			"--kubeconfig=" + kubeconfig, "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=200",
			"--leader-elect-lease-duration=60s", "--leader-elect-renew-deadline=50s", "--leader-elect-retry-period=500ms",
		}
		if name == "kube-controller-manager" {
			flags = append(flags, "--controllers="+controllers, "--use-service-account-credentials=true", "--node-monitor-period=1s",
				"--root-ca-file="+caFile, "--service-account-private-key-file="+signingKeyFile)
		}
		pod := l.componentPod(name, flags...)
		for i, file := range []string{kubeconfig, caFile, signingKeyFile} {
			kubemanifest.AddHostPathMapping(pod, &pod.Spec.Containers[0], "file"+strconv.Itoa(i), file)
		}
		d.staticPod(pod)
	}
}

// componentPod runs a Kubernetes binary under /go-runner, as kOps does. The binaries come from the host.
func (l *Lab) componentPod(name string, flags ...string) *corev1.Pod {
	binary, log := "/usr/local/bin/"+name, "/var/log/"+name+".log"
	pod := staticPod(name, "system-cluster-critical", "/go-runner")
	container := &pod.Spec.Containers[0]
	container.Args = append([]string{"--log-file=" + log, "--also-stdout", binary}, flags...)
	container.Env = []corev1.EnvVar{{Name: "GOGC", Value: "400"}}

	kubemanifest.AddHostPathMapping(pod, container, "logfile", log, kubemanifest.WithReadWrite(), kubemanifest.WithType(corev1.HostPathFileOrCreate))
	kubemanifest.AddHostPathMapping(pod, container, "runner", "/go-runner", kubemanifest.WithHostPath(l.tools["kube-log-runner"]))
	kubemanifest.AddHostPathMapping(pod, container, "binary", binary, kubemanifest.WithHostPath(l.tools[name]))
	for _, libraries := range []string{"lib", "lib64"} {
		if _, err := os.Stat("/" + libraries); err == nil {
			kubemanifest.AddHostPathMapping(pod, container, libraries, "/"+libraries)
		}
	}
	return pod
}

// kubeProxyPod is, like kube-proxy on kOps, a critical static pod with no token. The balancer does its work.
func kubeProxyPod() *corev1.Pod {
	return staticPod("kube-proxy", "system-node-critical", "sleep", "inf")
}

func staticPod(name, priority string, command ...string) *corev1.Pod {
	return &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem, Labels: map[string]string{"k8s-app": name}},
		Spec: corev1.PodSpec{
			HostNetwork:       true,
			PriorityClassName: priority,
			Tolerations:       []corev1.Toleration{{Key: "CriticalAddonsOnly", Operator: corev1.TolerationOpExists}},
			Containers:        []corev1.Container{{Name: name, Image: BusyboxImage, Command: command}},
		},
	}
}
