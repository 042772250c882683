package testcluster

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"

	"issuer-migrate/pkg/issuer"
)

// Server is one kube-apiserver.
type Server struct {
	// Node is the name of its Node, and Pod that of its mirror pod.
	Node, Pod string
	// Address is a loopback address of its own.
	Address string
	Port    int
	// Config and Client reach this server as a member of system:masters.
	Config *rest.Config
	Client kubernetes.Interface

	cluster *Cluster
	options Options
	process *process
}

func (c *Cluster) newServer(t testing.TB) *Server {
	t.Helper()
	n := len(c.Servers) + 1
	s := &Server{cluster: c, Node: fmt.Sprintf("control-plane-%d", n), Address: fmt.Sprintf("127.0.0.%d", n)}
	s.Pod = "kube-apiserver-" + s.Node
	s.Port = c.reservePort(t, s.Address)
	cert, key := c.authority.client(t, "admin", "system:masters")
	s.Config = &rest.Config{
		Host:            fmt.Sprintf("https://%s:%d", s.Address, s.Port),
		TLSClientConfig: rest.TLSClientConfig{CAData: c.CA, CertData: cert, KeyData: key, ServerName: "api.internal.test.example.com"},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
	client, err := kubernetes.NewForConfig(s.Config)
	must(t, err)
	s.Client = client
	c.Servers = append(c.Servers, s)
	c.owner.Cleanup(s.Stop)
	return s
}

// Restart replaces the process with one that has other options, and the mirror pod to match.
func (s *Server) Restart(t testing.TB, options Options) {
	t.Helper()
	s.Stop()
	s.launch(t, options)
	s.awaitReady(t)
	s.Mirror(t, s.options.Issuers...)
}

// Stop kills the process. Its Node and mirror pod stay.
func (s *Server) Stop() {
	if s.process != nil {
		s.process.kill()
	}
}

func (s *Server) launch(t testing.TB, options Options) {
	t.Helper()
	if len(options.Issuers) == 0 {
		options.Issuers = []string{Old}
	}
	s.options = options
	c := s.cluster
	file := func(name string, data []byte) string {
		path := filepath.Join(c.dir, s.Node+"-"+name)
		must(t, os.WriteFile(path, data, 0o600))
		return path
	}
	cert, key := c.authority.server(t)
	signingKey, err := keyutil.MarshalPrivateKeyToPEM(cmp.Or(options.Key, c.Key))
	must(t, err)
	flags := slices.Concat(s.flags(options.Issuers), []string{
		"--etcd-servers=" + c.Etcd,
		"--bind-address=" + s.Address,
		"--advertise-address=" + s.Address,
		"--endpoint-reconciler-type=none", // Endpoints can't hold loopback addresses
		"--service-cluster-ip-range=100.64.0.0/24",
		"--anonymous-auth=false",
		"--allow-privileged=true",
		"--authorization-mode=Node,RBAC",
		"--kubelet-preferred-address-types=InternalIP",
		// No controller would make a default ServiceAccount or lift a new Node's taint.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
		"--client-ca-file=" + file("ca.crt", c.CA),
		"--tls-cert-file=" + file("server.crt", cert),
		"--tls-private-key-file=" + file("server.key", key),
		"--service-account-key-file=" + file("sa.key", signingKey),
		"--service-account-signing-key-file=" + file("sa.key", signingKey),
	}, options.Flags)
	if options.AuditPolicy != "" {
		must(t, os.MkdirAll(c.logFolder(s.Node), 0o700))
		flags = append(flags, "--audit-policy-file="+file("policy.yaml", []byte(options.AuditPolicy)),
			"--audit-log-path="+filepath.Join(c.logFolder(s.Node), filepath.Base(AuditLogPath)))
	}
	s.process = run(t, filepath.Join(c.dir, s.Node+".log"), cmp.Or(options.Binary, "kube-apiserver"), flags...)
}

// flags returns those that the mirror pod shows too.
func (s *Server) flags(issuers issuer.Issuers) []string {
	return append(issuers.Flags(), "--api-audiences="+Audience, fmt.Sprintf("--secure-port=%d", s.Port))
}

func (s *Server) awaitReady(t testing.TB) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	for {
		err := s.Client.CoreV1().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
		for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem} {
			if err == nil {
				_, err = s.Client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
			}
		}
		if err == nil {
			return
		}
		select {
		case <-s.process.exited:
			t.Fatalf("kube-apiserver exited:\n%s", s.process.tail())
		case <-ctx.Done():
			t.Fatalf("kube-apiserver did not get ready: %v\n%s", err, s.process.tail())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// register adds the Node, with the labels of kOps' pkg/nodelabels, and the mirror pods.
func (s *Server) register(t testing.TB) {
	t.Helper()
	node := Node(s.Node)
	delete(node.Labels, roleWorker)
	for _, label := range []string{"node-role.kubernetes.io/control-plane", "kops.k8s.io/kops-controller-pki", corev1.LabelNodeExcludeBalancers} {
		node.Labels[label] = ""
	}
	node.Status.Addresses[0].Address = s.Address
	_, err := s.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	must(t, err)
	s.Mirror(t, s.options.Issuers...)
	createPod(t, s.Client, s.mirrorPod("kube-controller-manager"))
	createPod(t, s.Client, s.mirrorPod("kube-scheduler"))
}

// Mirror replaces the API server's mirror pod with one that claims these issuers, whatever the process has.
func (s *Server) Mirror(t testing.TB, issuers ...string) {
	t.Helper()
	err := s.Client.CoreV1().Pods(metav1.NamespaceSystem).Delete(t.Context(), s.Pod, *metav1.NewDeleteOptions(0))
	if !apierrors.IsNotFound(err) {
		must(t, err)
	}
	flags := slices.Concat(s.flags(issuers), s.options.Flags)
	if s.options.AuditPolicy != "" {
		flags = append(flags, "--audit-policy-file="+AuditPolicyPath, "--audit-log-path="+AuditLogPath)
	}
	createPod(t, s.Client, s.mirrorPod("kube-apiserver", flags...))
}

// Output returns what the process has logged.
func (s *Server) Output(t testing.TB) string {
	t.Helper()
	text, err := os.ReadFile(s.process.log)
	must(t, err)
	return string(text)
}

func (s *Server) mirrorPod(program string, flags ...string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   metav1.NamespaceSystem,
			Name:        program + "-" + s.Node,
			Labels:      map[string]string{"k8s-app": program},
			Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "hash"},
		},
		Spec: corev1.PodSpec{
			NodeName:          s.Node,
			HostNetwork:       true,
			PriorityClassName: "system-cluster-critical",
			Containers: []corev1.Container{{
				Name:    program,
				Image:   program,
				Command: []string{"/go-runner"},
				Args:    append([]string{"--log-file=/var/log/" + program + ".log", "/usr/local/bin/" + program}, flags...),
			}},
		},
		Status: corev1.PodStatus{HostIP: s.Address, PodIP: s.Address},
	}
}
