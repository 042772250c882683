package lab

import (
	"context"
	"errors"
	"os"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const (
	// certificatePeriod is how often the administrator's certificate changes. For kOps' users that is 55 minutes.
	certificatePeriod = 90 * time.Second
	// pluginMargin is how long before its end kOps' credential plugin replaces a certificate.
	pluginMargin = 5 * time.Minute
)

// exportKubeconfig lets kops write the administrator's kubeconfig, with its own credential plugin.
func (l *Lab) exportKubeconfig(ctx context.Context) error {
	if _, err := run(ctx, "", "kops", "export", "kubeconfig", "--auth-plugin"); err != nil {
		return err
	}
	path := os.Getenv("KUBECONFIG")
	config, err := clientcmd.LoadFromFile(path)
	if err != nil {
		return err
	}
	cluster, user := config.Clusters[ClusterName], config.AuthInfos[ClusterName]
	if cluster == nil || user == nil || user.Exec == nil {
		return errors.New("kops has exported no credential plugin for the cluster")
	}
	user.Exec.Command = l.tools["kops"]
	user.Exec.Args = append(user.Exec.Args, "--lifetime="+(pluginMargin+certificatePeriod).String())
	user.Exec.Env = []clientcmdapi.ExecEnvVar{
		{Name: "HOME", Value: l.work},                      // it keeps the certificate there
		{Name: "S3_ENDPOINT", Value: *l.moto.BaseEndpoint}, // faults that a scenario injects are meant for the product
		{Name: "KOPS_FEATURE_FLAGS"},                       // it would print them
	}
	return errors.Join(clientcmd.WriteToFile(*config, path), l.connect(cluster))
}

// connect gives the lab a certificate of its own, which doesn't change.
func (l *Lab) connect(cluster *clientcmdapi.Cluster) error {
	pair, err := l.ca.issue("lab", "system:masters")
	if err != nil {
		return err
	}
	l.Config = &rest.Config{Host: cluster.Server, QPS: -1, TLSClientConfig: rest.TLSClientConfig{
		ServerName: cluster.TLSServerName, CAData: l.ca.pem(), CertData: pair.certificate, KeyData: pair.key,
	}}
	l.Client, err = kubernetes.NewForConfig(l.ServerConfig(Instance{IP: serviceIP}))
	return err
}
